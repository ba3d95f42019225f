// The factor that keeps fp16 gradients in range: halved on overflow, raised while the steps are clean.
#pragma once

#include <cstdint>
#include <limits>

namespace trainer {

enum class ScalePolicy : uint8_t {
  kFixed,
  kDynamic,   // As in DeepSpeed 0.16, the scale doubles on a window's last clean step.
  kAdditive,  // As in Flashlight, the scale grows by 2 each step, and doubles at an interval.
};

// The default is no scaling.
struct LossScaleOptions {
  ScalePolicy policy = ScalePolicy::kFixed;
  double initial_scale = 1;
  double min_scale = 1;
  double max_scale = std::numeric_limits<double>::infinity();
  int64_t window = 1000;
  int64_t hysteresis = 1;
  bool consecutive_hysteresis = false;  // Every clean step restores the allowance.
};

struct LossScaleState {
  double scale = 1;
  int64_t hysteresis_left = 0;  // An overflow halves the scale once this is down to 1.
  int64_t clean_steps = 0;      // The steps since the last overflow.
};

class LossScaler {
 public:
  explicit LossScaler(const LossScaleOptions& options)
      : options_(options), state_{options.initial_scale, options.hysteresis, 0} {}

  bool is_fixed() const { return options_.policy == ScalePolicy::kFixed; }
  double scale() const { return state_.scale; }
  const LossScaleState& state() const { return state_; }
  // A fixed scale has no state, and stays as configured.
  void restore(const LossScaleState& state);

  // Whether a lower scale is left to try.
  bool can_back_off() const { return !is_fixed() && state_.scale > options_.min_scale; }
  void on_overflow();
  // Returns whether the scale has doubled, or risen to its maximum in trying to.
  bool on_clean_step();

 private:
  LossScaleOptions options_;
  LossScaleState state_;
};

}  // namespace trainer
