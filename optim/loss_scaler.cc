#include "optim/loss_scaler.h"

#include <algorithm>

namespace trainer {

void LossScaler::restore(const LossScaleState& state) {
  if (is_fixed()) return;
  state_ = {std::clamp(state.scale, options_.min_scale, options_.max_scale),
            std::min(state.hysteresis_left, options_.hysteresis), state.clean_steps};
}

void LossScaler::on_overflow() {
  if (is_fixed()) return;
  state_.clean_steps = 0;
  if (state_.hysteresis_left > 1) {
    --state_.hysteresis_left;
  } else {
    state_.scale = std::max(state_.scale / 2, options_.min_scale);
  }
}

bool LossScaler::on_clean_step() {
  if (is_fixed()) return false;
  const bool additive = options_.policy == ScalePolicy::kAdditive;
  ++state_.clean_steps;
  // Flashlight counts from 1, so its first interval is a step short.
  const bool doubles = (state_.clean_steps + (additive ? 1 : 0)) % options_.window == 0;
  if (doubles || options_.consecutive_hysteresis) state_.hysteresis_left = options_.hysteresis;

  const double old_scale = state_.scale;
  const double raised = doubles ? 2 * old_scale : old_scale + (additive ? 2 : 0);
  // Kernels hold the scale in fp32.
  if (raised < std::numeric_limits<float>::max()) state_.scale = std::min(raised, options_.max_scale);
  return doubles && state_.scale > old_scale;
}

}  // namespace trainer
