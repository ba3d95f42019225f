#include "trainer/run/optim_settings.h"

#include <fmt/format.h>

namespace trainer {

Schedule resolve_schedule(const Config& config, int64_t run_steps) {
  const Config::Optim::Sched& sched = config.optim.sched;
  if (!sched.name) return {.peak = config.optim.lr};

  const int64_t length = config.trainer.max_steps.value_or(sched.max_steps.value_or(run_steps));
  const auto steps = [&](std::optional<int64_t> count, std::optional<double> ratio) {
    return count.value_or(static_cast<int64_t>(ratio.value_or(0) * static_cast<double>(length)));
  };
  const Schedule schedule{.kind = Schedule::Kind::kCosineAnnealing,
                          .peak = config.optim.lr,
                          .floor = sched.min_lr.value_or(sched.min_lr_ratio.value_or(0) * config.optim.lr),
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

OptimizerOptions optimizer_options(const Config& config) {
  return {.decoupled_decay = config.optim.name == "adamw",
          .beta1 = config.optim.betas.first,
          .beta2 = config.optim.betas.second,
          .epsilon = config.optim.eps,
          .weight_decay = config.optim.weight_decay.value_or(0),
          .clip_norm = config.trainer.gradient_clip_val};
}

LossScaleOptions loss_scale_options(const Config::Amp& amp, DType precision) {
  if (precision != DType::kF16) return {};
  return {.dynamic = !amp.loss_scale,
          .initial_scale = amp.loss_scale.value_or(amp.initial_scale),
          .min_scale = amp.min_loss_scale,
          .window = amp.loss_scale_window,
          .hysteresis = amp.hysteresis};
}

}  // namespace trainer
