// Holds a rank's weights, gradients and optimizer, however they are spread over ranks. Blocks never see it.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "comm/chunked_reducer.h"
#include "core/immovable.h"
#include "optim/optimizer.h"
#include "trainer/engine/actions.h"
#include "trainer/model/block.h"

namespace trainer {

struct ReductionOptions {
  bool overlap = true;
  double chunk_bytes = 0;  // 0 is one reduction per tensor.
};

struct PlacementOptions {
  OptimizerOptions optimizer;
  ReductionOptions reduction;
};

struct StateBytes {
  int64_t weights = 0;
  int64_t gradients = 0;
  int64_t optimizer = 0;  // Master weights and moments.
};

// The engine acquires a block's weights, runs it, releases them, and reports its gradients.
class Placement : public Immovable {
 public:
  virtual StateBytes bytes() const = 0;
  // Over the pieces that this rank updates.
  virtual Optimizer& optimizer() = 0;
  // Comes before all calls below; a placement that is only planned never gets it.
  virtual void start(Stream& compute, CommunicationLane& lane) = 0;

  // Announces what will run, in training or in evaluation.
  virtual void begin(const std::vector<Action>& actions) = 0;
  // Whether the next four calls do nothing but return fixed views during this action, so that a replay of its
  // kernels may leave them out.
  virtual bool is_passive(const Action& action) const = 0;
  virtual const SegmentViews& acquire_weights(size_t block) = 0;
  virtual void release_weights(size_t block) = 0;
  // Where the block's backward pass adds its gradients.
  virtual const SegmentViews& gradients(size_t block) = 0;
  // After each backward pass of a block; `complete` marks its last of the step.
  virtual void gradients_ready(size_t block, bool complete) = 0;
  // Makes later compute work wait for the sums over all ranks, and returns this rank's share of them.
  // Each element is in exactly one rank's share.
  virtual Tensor finish_gradients() = 0;
  // After the optimizer has written this rank's pieces of the weights.
  virtual void weights_changed() = 0;
};

// Takes its buffers from `arena`, which may be a counting one.
std::unique_ptr<Placement> make_placement(Arena& arena, const Model& model, const PlacementOptions& options);

}  // namespace trainer
