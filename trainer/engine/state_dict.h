// Reads and writes a run's weights and optimizer state by logical tensor, through a bounded host buffer.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/device.h"
#include "core/region.h"
#include "trainer/engine/memory.h"

namespace trainer {

// Fills `values` with the parameter's elements from `first` on.
using TensorSource = std::function<void(const Parameter& parameter, int64_t first, std::span<float> values)>;

// A checkpoint's tensors. Those of the optimizer may have another shape than their parameter, so `of(kind)`
// is asked with a Parameter that has only a name and that shape.
struct StateSource {
  std::function<bool(const std::string& kind, const std::string& name)> has;
  std::function<TensorSource(const std::string& kind)> of;
};

// Part of one fp32 tensor that a checkpoint holds.
struct StatePart {
  std::string kind;
  std::string name;            // The parameter's.
  std::vector<int64_t> shape;  // Of the whole tensor.
  Region region;
  size_t piece = 0;  // Where this rank keeps it, like the next; of no use to others.
  bool averaged = false;
};

// Each element of the state is in exactly one rank's list.
std::vector<StatePart> parts_of(const ParameterTable& table, const Placement& placement);

// Every rank calls each of these but `read`.
class StateDict {
 public:
  StateDict(const ParameterTable& table, EngineMemory& memory, Stream& stream, UpdateKernels& kernels,
            Lane& world);

  const ParameterTable& table() const { return table_; }

  void initialize_weights(uint64_t seed);
  // Replaces one kind of state, for every parameter.
  void load(const std::string& kind, const TensorSource& source);
  // Replaces the weights and all of the optimizer's state.
  void restore(const StateSource& source);

  std::vector<StatePart> parts_to_save() const { return parts_of(table_, placement_); }
  // Comes before `read`, whenever the state has changed.
  void prepare_to_save();
  // Fills `host` (fp32) with the part's elements from its `first` on.
  void read(const StatePart& part, int64_t first, const Tensor& host);
  // Hashes of what several ranks hold alike, by name: ranks that have the same name must have the same hash.
  std::map<std::string, uint64_t> replica_digests();

 private:
  // Calls `body(first, host)` for each run of the piece that fits the staging buffer.
  void in_runs(const StatePiece& piece, const std::function<void(int64_t, const Tensor&)>& body) const;
  void load_piece(const StatePiece& piece, const TensorSource& source);

  const ParameterTable& table_;
  Placement& placement_;
  Optimizer& optimizer_;
  std::vector<StatePiece> pieces_;
  Tensor device_staging_;
  Tensor host_staging_;
  Stream& stream_;
  UpdateKernels& kernels_;
  Lane& world_;
  Tensor average_;
};

}  // namespace trainer
