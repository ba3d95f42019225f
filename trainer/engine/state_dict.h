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
#include "trainer/engine/distributed_optimizer.h"

namespace trainer {

// A checkpoint's tensors. Those of the optimizer may have another shape than their parameter, so `of(kind)`
// is asked with a Parameter that has only a name and that shape.
struct StateSource {
  std::function<bool(const std::string& kind, const std::string& name)> has;
  std::function<TensorSource(const std::string& kind)> of;
};

// Part of one fp32 tensor that a checkpoint holds.
struct StatePart {
  std::string kind;
  std::string name;            // The parameter's name.
  std::vector<int64_t> shape;  // The shape of the whole tensor.
  Region region;
  // `shard` and `averaged` tell the rank that listed the part where to read it; other ranks cannot use them.
  size_t shard = 0;
  bool averaged = false;
};

// Every rank must call each method, except for `read`.
class StateDict {
 public:
  // A model that is wholly frozen has no `optimizer`. The references must outlive the state dict.
  StateDict(MemoryPlanner& planner, DeviceContext& context, ParameterStore& store,
            DistributedOptimizer* optimizer);

  const ParameterTable& table() const { return store_.table(); }

  void initialize_weights(uint64_t seed);
  // Replaces one kind of state, for every parameter.
  void load(const std::string& kind, const TensorSource& source);
  // These load the weights in two parts: the base of a LoRA run, and those that a checkpoint holds.
  void load_base(const TensorSource& source);
  void load_saved_weights(const TensorSource& source);
  // Replaces the weights and all of the optimizer's state, except for the base of a LoRA run.
  void restore(const StateSource& source);

  // Each element of the state is in exactly one rank's list.
  std::vector<StatePart> parts_to_save() const;
  // Call this before `read` whenever the state has changed.
  void prepare_to_save();
  // Fills `host` (fp32) with the part's elements from its `first` on.
  void read(const StatePart& part, int64_t first, const Tensor& host);
  // Hashes of what several ranks hold alike, by name: ranks that have the same name must have the same hash.
  std::map<std::string, uint64_t> replica_digests();

 private:
  // Calls `body(first, host)` for each run of the shard that fits the staging buffer.
  void in_runs(size_t shard, const std::function<void(int64_t, const Tensor&)>& body) const;
  void load_where(const std::function<bool(size_t shard)>& wanted, const TensorSource& source);
  void load_shard(size_t shard, const TensorSource& source);
  void write(size_t shard, int64_t first, const Tensor& host);
  bool is_frozen(size_t shard) const { return shard >= first_frozen_; }
  bool in_base(size_t shard) const { return table().parameters()[shards_[shard].tensor].in_base; }
  // Lets the model read the weights that were written.
  void publish();

  DeviceContext& context_;
  ParameterStore& store_;
  const EngineOptions& options_;
  DistributedOptimizer* optimizer_;
  // The optimizer's shards come first, and then the store's frozen ones.
  std::vector<StateShard> shards_;
  size_t first_frozen_;
  Tensor device_staging_;  // fp32
  Tensor host_staging_;    // fp32
  Tensor average_;
};

}  // namespace trainer
