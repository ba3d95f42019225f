#include "optim/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/error.h"

namespace trainer {
namespace {

using Time = ScheduleTime;

double real(int64_t count) { return static_cast<double>(count); }

// Returns the share of the steps from `begin` to `end` that is done. An empty phase is over at once.
double share(int64_t updates, int64_t begin, int64_t end) {
  return updates >= end ? 1 : std::max(0.0, real(updates - begin) / real(end - begin));
}

double decayed(const Schedule& c, int64_t s) { return share(s, c.warmup_steps + c.hold_steps, c.max_steps); }
double above_floor(const Schedule& c, double height) { return c.floor + (c.peak - c.floor) * height; }
double half_cosine(double x) { return (1 + std::cos(std::numbers::pi * x)) / 2; }

// Applies NeMo's common rules: warm-up, hold, `formula`, and the minimum rate after the end.
template <double (*formula)(const Schedule&, int64_t)>
double phased(const Schedule& c, const Time& time) {
  const int64_t s = time.updates;
  if (c.warmup_steps > 0 && s <= c.warmup_steps) {
    // With a constant phase, which only CosineAnnealing has, NeMo warms up from zero.
    return c.constant_steps > 0 ? c.peak * real(s) / real(c.warmup_steps)
                                : c.peak * real(s + 1) / real(c.warmup_steps + 1);
  }
  if (s < c.warmup_steps + c.hold_steps) return c.peak;
  return s > c.max_steps ? c.floor : formula(c, s);
}

double level(const Schedule& c, int64_t /*s*/) { return c.peak; }

double polynomial(const Schedule& c, int64_t s) {
  return above_floor(c, std::pow(1 - decayed(c, s), c.power));
}

double square(const Schedule& c, int64_t s) {
  return std::max(c.floor, c.peak * std::pow(1 - decayed(c, s), 2));
}

double square_root(const Schedule& c, int64_t s) {
  return std::max(c.floor, c.peak * std::sqrt(1 - decayed(c, s)));
}

double one_minus_square_root(const Schedule& c, int64_t s) {
  return std::max(c.floor, c.peak * (1 - std::sqrt(decayed(c, s))));
}

double inverse_square_root(const Schedule& c, int64_t s) {
  return c.peak * std::sqrt(real(c.warmup_steps + 1) / real(s + 1));
}

double cosine(const Schedule& c, int64_t s) {
  return above_floor(c, half_cosine(share(s, c.warmup_steps, c.max_steps - c.constant_steps)));
}

double noam_hold(const Schedule& c, int64_t s) {
  return std::max(c.floor, c.peak * std::max(1.0, std::pow(real(c.warmup_steps), c.decay_rate)) /
                               std::max(1.0, std::pow(real(s - c.hold_steps), c.decay_rate)));
}

double stable_then_decay(const Schedule& c, int64_t s) {
  const double x = share(s, c.max_steps - c.decay_steps, c.max_steps);
  if (c.decay_shape == "cosine") return above_floor(c, half_cosine(x));
  return above_floor(c, 1 - (c.decay_shape == "sqrt" ? std::sqrt(x) : x));
}

double noam(const Schedule& c, const Time& time) {
  const double t = real(std::max<int64_t>(1, time.updates));
  const double warmup = real(c.warmup_steps);
  const double scale = c.peak / std::sqrt(real(c.d_model));
  return t <= warmup ? scale * t * std::pow(warmup, -1.5) : std::max(c.floor, scale / std::sqrt(t));
}

double t5(const Schedule& c, const Time& time) {
  return time.updates > c.max_steps ? c.floor : 1 / std::sqrt(real(std::max(time.updates, c.constant_steps)));
}

double stepped(const Schedule& c, const Time& time) {
  return c.peak * std::pow(c.gamma, real(time.updates / c.step_size));
}

double exponential(const Schedule& c, const Time& time) {
  return c.peak * std::pow(c.gamma, real(time.epochs));
}

// The height runs from 0 at the start of a cycle to 1 at the top of the first cycle.
double cycle_height(const Schedule& c, int64_t s) {
  const int64_t period = c.step_size_up + c.step_size_down;
  const int64_t at = s % period;
  const double height =
      at <= c.step_size_up ? real(at) / real(c.step_size_up) : real(period - at) / real(c.step_size_down);
  if (c.mode == "triangular2") return height * std::pow(0.5, real(s / period));
  return c.mode == "exp_range" ? height * std::pow(c.gamma, real(s)) : height;
}

double cyclic(const Schedule& c, const Time& time) {
  return c.base_lr + (c.max_lr - c.base_lr) * cycle_height(c, time.updates);
}

// The rate is derived from the peak each time, so that a changed setting is never blended with a rate that it
// did not make.
double after_plateaus(const Schedule& c, const Time& time) {
  double rate = c.peak;
  for (int64_t i = 0; i < time.plateaus; ++i) {
    const double lower = std::max(rate * c.factor, c.floor);
    if (rate - lower <= c.eps) break;
    rate = lower;
  }
  return rate;
}

}  // namespace

const std::vector<ScheduleKind>& schedule_kinds() {
  static const std::vector<ScheduleKind> kKinds = {
      {"WarmupPolicy", phased<level>, {"warmup_steps", "min_lr"}},
      {"WarmupHoldPolicy", phased<level>, {"warmup_steps", "hold_steps", "min_lr"}},
      {"WarmupAnnealing", phased<polynomial>, {"warmup_steps", "min_lr"}},
      {"WarmupHoldAnnealLinear", phased<polynomial>, {"warmup_steps", "hold_steps", "min_lr"}},
      {"WarmupHoldAnnealOneMinusSquareRoot",
       phased<one_minus_square_root>,
       {"warmup_steps", "hold_steps", "min_lr"}},
      {"SquareAnnealing", phased<square>, {"warmup_steps", "min_lr"}, {}, 1e-5},
      {"SquareRootAnnealing", phased<square_root>, {"warmup_steps", "min_lr"}},
      {"InverseSquareRootAnnealing", phased<inverse_square_root>, {"warmup_steps", "min_lr"}},
      {"CosineAnnealing", phased<cosine>, {"warmup_steps", "constant_steps", "min_lr"}},
      {"PolynomialDecayAnnealing", phased<polynomial>, {"warmup_steps", "power", "cycle", "min_lr"}},
      {"PolynomialHoldDecayAnnealing",
       phased<polynomial>,
       {"warmup_steps", "hold_steps", "power", "cycle", "min_lr"}},
      {"NoamHoldAnnealing",
       phased<noam_hold>,
       {"warmup_steps", "hold_steps", "decay_rate", "min_lr"},
       {"warmup_steps"}},
      {"NoamAnnealing", noam, {"d_model", "warmup_steps", "min_lr"}, {"d_model"}},
      {"T5InverseSquareRootAnnealing", t5, {"constant_steps", "min_lr"}, {"constant_steps"}},
      {"WarmupStableDecay",
       phased<stable_then_decay>,
       {"warmup_steps", "decay_steps", "decay_shape", "min_lr"}},
      {"StepLR", stepped, {"step_size", "gamma"}, {"step_size"}},
      {"ExponentialLR", exponential, {"gamma"}, {"gamma"}},
      {"CyclicLR",
       cyclic,
       {"base_lr", "max_lr", "step_size_up", "step_size_down", "mode", "gamma", "cycle_momentum",
        "base_momentum", "max_momentum"},
       {"base_lr", "max_lr"}},
      {"ReduceLROnPlateau",
       after_plateaus,
       {"mode", "factor", "patience", "threshold", "threshold_mode", "cooldown", "min_lr", "eps"}}};
  return kKinds;
}

const ScheduleKind& schedule_kind(std::string_view name) {
  const auto found = std::ranges::find(schedule_kinds(), name, &ScheduleKind::name);
  ensure(found != schedule_kinds().end(), "an unknown schedule");
  return *found;
}

bool ScheduleKind::takes(std::string_view argument) const {
  return std::ranges::find(arguments, argument) != arguments.end();
}

std::optional<double> Schedule::momentum(int64_t updates) const {
  if (!cycle_momentum) return std::nullopt;
  return max_momentum - (max_momentum - base_momentum) * cycle_height(*this, updates);
}

}  // namespace trainer
