// How weights and gradients are spread over data-parallel ranks. Blocks never see it.
#pragma once

#include <cstddef>

#include "comm/chunked_reducer.h"
#include "core/immovable.h"
#include "trainer/engine/flat_layout.h"

namespace trainer {

// The engine acquires a block's weights, runs it, releases them, and reports its gradients.
class Placement : public Immovable {
 public:
  virtual void begin_step() = 0;
  virtual const SegmentViews& acquire_weights(size_t block) = 0;
  virtual void release_weights(size_t block) = 0;
  // Where the block's backward pass adds its gradients.
  virtual const SegmentViews& gradients(size_t block) = 0;
  // After each backward pass of a block; `complete` marks its last of the step.
  virtual void gradients_ready(size_t block, bool complete) = 0;
  // Makes later compute work wait for the sums over all ranks, and returns this rank's share of them.
  // Each element is in exactly one rank's share.
  virtual Tensor finish_gradients() = 0;
};

struct ReductionOptions {
  bool overlap = true;
  double chunk_bytes = 0;  // 0 is one reduction per tensor.
};

// Plain data parallelism: every rank holds everything, and the gradients are all-reduced once a step.
class ReplicatedPlacement final : public Placement {
 public:
  ReplicatedPlacement(const FlatLayout& layout, const Tensor& weights, const Tensor& gradients,
                      Stream& compute, CommunicationLane& lane, const ReductionOptions& options);

  void begin_step() override { compute_.zero(flat_gradients_); }
  const SegmentViews& acquire_weights(size_t /*block*/) override { return weights_; }
  void release_weights(size_t /*block*/) override {}
  const SegmentViews& gradients(size_t /*block*/) override { return gradients_; }
  void gradients_ready(size_t block, bool complete) override;
  Tensor finish_gradients() override;

 private:
  const FlatLayout& layout_;
  Stream& compute_;
  const Communicator& communicator_;
  Tensor flat_gradients_;
  SegmentViews weights_;
  SegmentViews gradients_;
  ChunkedReducer reducer_;
};

}  // namespace trainer
