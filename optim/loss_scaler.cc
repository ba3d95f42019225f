#include "optim/loss_scaler.h"

#include <algorithm>
#include <limits>

namespace trainer {

void LossScaler::restore(const LossScaleState& state) {
  if (options_.dynamic) state_ = state;
}

void LossScaler::update(bool overflow) {
  if (!options_.dynamic) return;
  if (overflow) {
    state_.clean_steps = 0;
    if (state_.hysteresis_left > 1) {
      --state_.hysteresis_left;
    } else {
      state_.scale = std::max(state_.scale / 2, options_.min_scale);
    }
  } else if (++state_.clean_steps % options_.window == 0) {
    state_.hysteresis_left = options_.hysteresis;
    // Kernels hold the scale in fp32.
    if (2 * state_.scale < std::numeric_limits<float>::max()) state_.scale *= 2;
  }
}

}  // namespace trainer
