// Holds a rank's weights, gradients and optimizer, however they are spread over ranks. Blocks never see it.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "optim/optimizer.h"
#include "trainer/engine/actions.h"
#include "trainer/engine/gradients.h"
#include "trainer/engine/lanes.h"
#include "trainer/engine/step_values.h"
#include "trainer/engine/weights.h"

namespace trainer {

// The engine acquires a block's weights, runs it, and reports its gradients.
class Placement : public Immovable {
 public:
  // The planner's arenas may be counting ones. The other references must outlive the placement.
  Placement(MemoryPlanner& planner, const Model& model, const Stage& stage, const StepTensors& step,
            const EngineOptions& options);

  const Stage& stage() const { return stage_; }
  const EngineOptions& options() const { return options_; }
  Optimizer& optimizer() { return optimizer_; }
  const Optimizer& optimizer() const { return optimizer_; }
  // Adds what a step of these actions sends for weights, gradients and the update, as if it also averaged.
  void plan_traffic(const std::vector<Action>& actions, ByAxis<Traffic>& traffic) const;

  // Comes before all calls below; a placement that is only planned never gets it.
  void start(const UpdateContext& context, Lanes& lanes);

  // Announces what will run. In local mode, evaluation sees the average of the replicas.
  void begin(const std::vector<Action>& actions, bool training);
  // Whether the next three calls do nothing but return fixed views during this action, so that a replay of
  // its kernels may leave them out.
  bool is_capturable(const Action& action) const;
  // Releases the last block's.
  const SegmentViews& acquire_weights(size_t block) { return weights_.acquire(block); }
  // Where the block's backward pass adds its gradients.
  const SegmentViews& gradients(size_t block) { return gradients_.destinations(block); }
  // After each backward pass of a block; `complete` marks its last of the step.
  void gradients_ready(size_t block, bool complete) { gradients_.ready(block, complete); }
  // Makes later compute work wait for the sums over all ranks.
  void finish_gradients();
  // Sums the step's values over all ranks, and queues the update.
  UpdateSettings update(const UpdateRequest& request);

  // Around a change of the master weights from outside.
  void weights_will_change() { weights_.will_change(); }
  void publish_weights();
  // In local mode: leaves the average of the replicas' master weights in the buffer that it returns, where
  // their gradients were, and in the weights that the model reads, until the next step.
  const Tensor& show_average();

 private:
  std::vector<size_t> blocks_of(const std::vector<Action>& actions, bool only_backward) const;
  // What this rank has in the gradients' buffer for a tensor that other ranks along an axis hold too.
  struct Shared {
    Tensor values;
    bool is_term = false;  // Of a sum; if not, all have worked out the same, up to the order of their sums.
  };

  std::vector<Shared> shared_along(Axis axis) const;
  // Leaves the same bits on all of them: the sum of terms, and otherwise the first rank's values.
  void reconcile(bool has_terms);
  void sum_master_weights(const std::optional<UpdateSettings>& settings);

  const Model& model_;
  const Stage& stage_;
  const StepTensors& step_;
  const EngineOptions& options_;
  Weights weights_;
  Gradients gradients_;
  std::vector<Piece> pieces_;
  Optimizer optimizer_;

  std::optional<UpdateContext> context_;
  Lanes* lanes_ = nullptr;
  bool shows_average_ = false;
};

}  // namespace trainer
