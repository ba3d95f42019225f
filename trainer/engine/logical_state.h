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
#include "trainer/engine/placement.h"

namespace trainer {

// The name of the fp32 master weights among the kinds of state; the optimizer names the others.
inline constexpr const char* kWeights = "weights";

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
  int64_t offset = 0;  // Where this rank keeps it; of no use to others.
};

class LogicalState {
 public:
  LogicalState(Device& device, Stream& stream, Kernels& kernels, const ParameterTable& table,
               Placement& placement, Communicator& communicator);

  const ParameterTable& table() const { return table_; }
  // kWeights, and then the optimizer's.
  std::vector<std::string> kinds() const;

  void initialize_weights(uint64_t seed);
  // Replaces one kind of state, for every parameter.
  void load(const std::string& kind, const TensorSource& source);
  // Replaces the weights and all of the optimizer's state.
  void restore(const StateSource& source);

  // Every rank calls it. Each element of the state is in exactly one rank's list.
  std::vector<StatePart> parts_to_save();
  // Fills `host` (fp32) with the part's elements from its `first` on. It needs no other rank.
  void read(const StatePart& part, int64_t first, const Tensor& host);
  // Hashes of what several ranks hold alike, by name: ranks that have the same name must have the same hash.
  std::map<std::string, uint64_t> replica_digests();

  int64_t offset_of(const Parameter& parameter) const {  // Goes once every rank saves its own parts.
    for (const Piece& piece : optimizer_.pieces()) {
      if (&table_.parameters()[piece.parameter] == &parameter) return piece.offset;
    }
    return 0;
  }

 private:
  Tensor flat(const std::string& kind) const;
  // Calls `body(first, device part, host part)` for each part of a piece that fits the buffer.
  void in_parts(const std::string& kind, const Piece& piece,
                const std::function<void(int64_t, const Tensor&, const Tensor&)>& body);
  void publish_weights();

  Stream& stream_;
  Kernels& kernels_;
  const ParameterTable& table_;
  Placement& placement_;
  const Optimizer& optimizer_;
  Communicator& communicator_;
  Buffer staging_;
};

}  // namespace trainer
