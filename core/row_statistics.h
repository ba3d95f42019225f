// What the loss needs of a row of logits, and how the shards of a vocabulary combine theirs.
#pragma once

#include <cmath>
#include <limits>

#include "core/kernels.h"

namespace trainer {

// The softmax is exp(logit - largest) / sum.
struct RowStatistics {
  float largest = std::numeric_limits<float>::lowest();
  float sum = 0;
  float target = 0;

  TRAINER_HOST_DEVICE void include(const RowStatistics& shard) {
    const float peak = fmaxf(largest, shard.largest);
    sum = sum * expf(largest - peak) + shard.sum * expf(shard.largest - peak);
    largest = peak;
    target += shard.target;
  }

  TRAINER_HOST_DEVICE float loss() const { return logf(sum) + (largest - target); }
};

static_assert(sizeof(RowStatistics) == kShardStatistics * sizeof(float));

}  // namespace trainer
