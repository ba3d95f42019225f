#include "optim/schedule.h"

#include <cmath>
#include <numbers>

namespace trainer {

double Schedule::rate(int64_t updates) const {
  if (kind == Kind::kConstant) return peak;
  const auto done = static_cast<double>(updates);
  const auto warmup = static_cast<double>(warmup_steps);
  if (warmup_steps > 0 && updates <= warmup_steps) {
    // NeMo warms up from zero if there is a constant phase, and from one notch above zero if not.
    return constant_steps > 0 ? peak * done / warmup : peak * (done + 1) / (warmup + 1);
  }
  const int64_t decay_end = max_steps - constant_steps;
  if (updates >= decay_end) return floor;
  const double progress = (done - warmup) / (static_cast<double>(decay_end) - warmup);
  return floor + (peak - floor) * (1 + std::cos(std::numbers::pi * progress)) / 2;
}

}  // namespace trainer
