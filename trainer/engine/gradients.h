// Where a rank's blocks add the gradients of trainable segments, and how those are summed over micro-batches
// and replicas. Blocks always write fp32.
#pragma once

#include <memory>

#include "trainer/engine/buffer_layout.h"
#include "trainer/engine/device_context.h"

namespace trainer {

class Gradients : public Immovable {
 public:
  virtual const FlatLayout& layout() const = 0;
  // After `finish`, this holds at least this rank's shards of the sums.
  virtual const Tensor& summed() const = 0;

  virtual void clear() = 0;
  virtual const SegmentViews& destinations(size_t block) = 0;
  // Follows each backward pass of a block; `complete` marks the block's last one of the step.
  virtual void ready(size_t block, bool complete) = 0;
  // Whether `destinations` and `ready` queue no work, so that a replayed graph may leave them out.
  virtual bool is_capturable(bool complete) const = 0;
  // Makes later compute work wait for the sums.
  virtual void finish() = 0;
};

// The references must outlive the gradients.
std::unique_ptr<Gradients> make_gradients(MemoryPlanner& planner, DeviceContext& context,
                                          const ParameterTable& table, const Stage& stage,
                                          const EngineOptions& options);

}  // namespace trainer
