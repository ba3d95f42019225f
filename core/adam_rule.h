// The per-element maths of an update: unscaling, clipping and Adam.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/arithmetic.h"

namespace trainer {

// What a step sums over all ranks.
struct StepTotals {
  double loss = 0;              // Over scored targets; not scaled and not yet divided.
  double gradient_squares = 0;  // Of the gradients as stored, which carry the loss scale.
};

// An infinity or NaN in any gradient shows in the sum. x - x is zero only for a finite x.
TRAINER_HOST_DEVICE inline bool is_finite(const StepTotals& totals) {
  const double sum = totals.loss + totals.gradient_squares;
  return sum - sum == 0;
}

// The settings of one update. The host derives them in double precision.
struct AdamStep {
  float beta1 = 0;
  float one_minus_beta1 = 0;
  float beta2 = 0;
  float one_minus_beta2 = 0;
  float epsilon = 0;
  float step_size = 0;           // rate / (1 - beta1^t)
  float inverse_root_bias2 = 0;  // 1 / sqrt(1 - beta2^t)
  float l2_decay = 0;            // Adam: weight decay, added to the gradient.
  float decoupled_decay = 0;     // AdamW: rate * weight decay, taken off the weight.
  float inverse_loss_scale = 1;
  float clip_norm = 0;  // 0 is off.
};

// What a stored gradient is multiplied by, to unscale and clip it at once.
TRAINER_HOST_DEVICE inline float gradient_multiplier(const AdamStep& step, const StepTotals& totals) {
  const double norm = sqrt(totals.gradient_squares) * step.inverse_loss_scale;
  const double clip = step.clip_norm > 0 ? fmin(1.0, step.clip_norm / (norm + 1e-6)) : 1.0;
  return static_cast<float>(clip * step.inverse_loss_scale);
}

// `decay` is 1 for a tensor that takes weight decay, else 0.
TRAINER_HOST_DEVICE inline void adam_update(const AdamStep& step, float decay, float gradient, float& weight,
                                            float& first_moment, float& second_moment) {
  gradient += decay * step.l2_decay * weight;
  first_moment = step.beta1 * first_moment + step.one_minus_beta1 * gradient;
  second_moment = step.beta2 * second_moment + step.one_minus_beta2 * gradient * gradient;
  const float denominator = sqrtf(second_moment) * step.inverse_root_bias2 + step.epsilon;
  weight -= decay * step.decoupled_decay * weight + step.step_size * first_moment / denominator;
}

// A run of flat-buffer elements within one logical tensor: the unit of work of the update kernel.
struct UpdateTile {
  static constexpr int32_t kMaxCount = 8192;

  int64_t offset = 0;
  int32_t count = 0;
  float decay = 0;
};

}  // namespace trainer
