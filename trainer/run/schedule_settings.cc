#include "trainer/run/schedule_settings.h"

#include <fmt/format.h>

namespace trainer {

Schedule resolve_schedule(const Config& config, int64_t run_steps) {
  const ScheduleSection& sched = config.schedule;
  if (!sched.name) return {.peak = config.optim.lr.value_or(0)};

  const int64_t length = config.trainer.max_steps.value_or(sched.max_steps.value_or(run_steps));
  const auto steps = [&](std::optional<int64_t> count, std::optional<double> ratio) {
    return count.value_or(static_cast<int64_t>(ratio.value_or(0) * static_cast<double>(length)));
  };
  const Schedule schedule{
      .kind = Schedule::Kind::kCosineAnnealing,
      .peak = config.optim.lr.value_or(0),
      .floor = sched.min_lr.value_or(sched.min_lr_ratio.value_or(0) * config.optim.lr.value_or(0)),
      .max_steps = length,
      .warmup_steps = steps(sched.warmup_steps, sched.warmup_ratio),
      .constant_steps = steps(sched.constant_steps, sched.constant_ratio)};
  if (schedule.warmup_steps + schedule.constant_steps > length) {
    config.refuse("optim.sched",
                  fmt::format("has {} warmup_steps and {} constant_steps, but is only {} steps long; "
                              "shorten them, as in optim.sched.warmup_steps={}",
                              schedule.warmup_steps, schedule.constant_steps, length, length / 10));
  }
  return schedule;
}

std::string describe(const Schedule& schedule) {
  if (schedule.kind == Schedule::Kind::kConstant) return "constant";
  return fmt::format("CosineAnnealing(max_steps={}, warmup_steps={}, constant_steps={}, min_lr={:g})",
                     schedule.max_steps, schedule.warmup_steps, schedule.constant_steps, schedule.floor);
}

}  // namespace trainer
