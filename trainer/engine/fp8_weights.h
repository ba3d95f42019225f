// Keeps the weights that training multiplies by in FP8, so that each is rounded once in a step instead of at
// every use. That takes two more bytes for each, so it leaves out the weights that ZeRO 3 or NF4 are there to
// shrink.
#pragma once

#include <span>
#include <vector>

#include "trainer/engine/parameter_store.h"

namespace trainer {

class Fp8Weights {
 public:
  Fp8Weights(MemoryPlanner& planner, Kernels& kernels, ParameterStore& store);

  std::span<const Fp8Codes> all() const { return weights_; }
  // Call this whenever the weights may have changed.
  void invalidate();
  // Rounds the block's weights, unless that has been done since the last `invalidate`.
  void refresh(size_t block, const SegmentViews& views);

 private:
  Kernels& kernels_;
  std::vector<Fp8Codes> weights_;
  std::vector<std::vector<Storage>> matrices_of_;  // For each block of the model.
  std::vector<bool> is_fresh_;
};

}  // namespace trainer
