// The factor that keeps fp16 gradients in range: halved on overflow, doubled after a run of clean steps.
#pragma once

#include <cstdint>

namespace trainer {

// The default is no scaling.
struct LossScaleOptions {
  bool dynamic = false;
  double initial_scale = 1;
  double min_scale = 1;
  int64_t window = 1000;
  int64_t hysteresis = 2;
};

struct LossScaleState {
  double scale = 1;
  int64_t hysteresis_left = 0;  // An overflow halves the scale once this is down to 1.
  int64_t clean_steps = 0;      // Since the last overflow.
};

class LossScaler {
 public:
  explicit LossScaler(const LossScaleOptions& options)
      : options_(options), state_{options.initial_scale, options.hysteresis, 0} {}

  bool is_dynamic() const { return options_.dynamic; }
  double scale() const { return state_.scale; }
  const LossScaleState& state() const { return state_; }
  // A fixed scale has no state, and stays as configured.
  void restore(const LossScaleState& state);

  // Whether a lower scale is left to try.
  bool can_back_off() const { return options_.dynamic && state_.scale > options_.min_scale; }
  void update(bool overflow);

 private:
  LossScaleOptions options_;
  LossScaleState state_;
};

}  // namespace trainer
