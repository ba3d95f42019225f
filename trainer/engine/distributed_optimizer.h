// Updates a store's trainable weights: it owns their gradients and the optimizer's state, sums the gradients
// that ranks share, and in local mode averages the replicas.
#pragma once

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "optim/optimizer.h"
#include "trainer/engine/gradients.h"
#include "trainer/engine/parameter_store.h"
#include "trainer/engine/step_values.h"

namespace trainer {

// The entries of the gradients' buffer for tensors that other ranks hold too: a tied embedding on two stages,
// and tensors that tensor parallelism replicates.
class SharedEntries {
 public:
  SharedEntries(DeviceContext& context, const ParameterStore& store, const Gradients& gradients,
                const std::vector<TensorShard>& shards);

  // Reconciling leaves the same bits on every rank that holds an entry. Partial gradients are summed.
  // Otherwise the first holder's values win, since the holders have computed the same values up to the order
  // of their sums.
  void sum_gradients() const { reconcile(/*sums_partial=*/true); }
  void broadcast() const { reconcile(/*sums_partial=*/false); }

 private:
  struct Entry {
    Tensor values;
    bool partial = false;
  };

  void reconcile(bool sums_partial) const;

  DeviceContext& context_;
  ByAxis<std::vector<Entry>> entries_;
};

// In local mode replicas step on their own gradients, and only their weights are averaged. The average is
// formed in the gradients' buffer, which is idle between steps.
class ReplicaAveraging {
 public:
  ReplicaAveraging(Lane& replicas, Optimizer& optimizer, const SharedEntries& shared, const Tensor& buffer)
      : replicas_(replicas), optimizer_(optimizer), shared_(shared), buffer_(buffer) {}

  // Replaces each replica's master weights with the average, if the settings allow the update.
  void synchronize(const UpdateSettings& settings);
  // Lets the model read the average, and returns it in the layout of the gradients. Master weights stay.
  const Tensor& show();
  // Returns whether the model was reading the average. The caller then gives it its own weights back.
  bool stop_showing() { return std::exchange(shown_, false); }

 private:
  void sum_master_weights(const std::optional<UpdateSettings>& settings);

  Lane& replicas_;
  Optimizer& optimizer_;
  const SharedEntries& shared_;
  Tensor buffer_;
  bool shown_ = false;
};

class DistributedOptimizer : public Immovable {
 public:
  // The references must outlive it.
  DistributedOptimizer(MemoryPlanner& planner, DeviceContext& context, ParameterStore& store,
                       const StepTensors& step);

  // Clears the state, and opens any files for it. Planning does not call this.
  void start() { optimizer_.start(update_context_); }

  Gradients& gradients() { return *gradients_; }
  Optimizer& optimizer() { return optimizer_; }
  // This is null except in local mode.
  ReplicaAveraging* averaging() { return averaging_ ? &*averaging_ : nullptr; }

  void begin_step();
  // Makes later compute work wait for the gradients' sums over all ranks.
  void finish_gradients();
  // Sums the step's values over all ranks, and queues the update.
  UpdateSettings update(const UpdateRequest& request);
  // Rounds the master weights into those that the model reads, after a change from outside.
  void publish_weights();

 private:
  UpdateContext make_update_context() const;

  DeviceContext& context_;
  ParameterStore& store_;
  const StepTensors& step_;
  const EngineOptions& options_;
  UpdateContext update_context_;
  std::unique_ptr<Gradients> gradients_;
  std::vector<TensorShard> shards_;
  Optimizer optimizer_;
  SharedEntries shared_;
  std::optional<ReplicaAveraging> averaging_;
};

}  // namespace trainer
