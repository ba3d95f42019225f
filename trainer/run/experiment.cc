#include "trainer/run/experiment.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "trainer/run/schedule_settings.h"

namespace trainer {
namespace {

constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max() / 2;

void check_set_names(const Config& config, const Experiment& experiment) {
  std::vector<std::string> names;
  names.reserve(experiment.task.validation.size());
  for (const ValidationSet& set : experiment.task.validation) names.push_back(set.name);
  const auto need_a_set = [&](bool used, const char* key) {
    if (used && names.empty())
      config.refuse(key, "needs a validation set; set data.val or data.val_fraction");
  };
  const auto& best_set = config.checkpoint.best_set;
  need_a_set(config.checkpoint.on_best, "checkpoint.on_best");
  need_a_set(best_set.has_value(), "checkpoint.best_set");
  need_a_set(experiment.schedule.watches_plateaus() && experiment.schedule.monitor == "val_loss",
             "optim.sched.monitor");
  if (best_set && std::ranges::count(names, *best_set) == 0) {
    config.refuse("checkpoint.best_set",
                  fmt::format("is \"{}\", but the sets are {}", *best_set, fmt::join(names, ", ")));
  }
}

}  // namespace

RunLength::RunLength(const Config& config, int64_t epoch_samples)
    : max_steps(config.trainer.max_steps.value_or(kUnlimited)),
      max_samples(kUnlimited),
      batch_size(config.trainer.global_batch_size) {
  if (const auto epochs = config.trainer.max_epochs; epochs && *epochs < kUnlimited / epoch_samples) {
    max_samples = *epochs * epoch_samples;
  }
}

int64_t RunLength::steps_left(int64_t step, int64_t samples) const {
  return std::max<int64_t>(0, std::min(max_steps - step, ceil_div(max_samples - samples, batch_size)));
}

bool Experiment::is_validated(const Progress& progress) const {
  return std::ranges::all_of(
      task.validation, [&](const ValidationSet& set) { return progress.val_losses.contains(set.name); });
}

Experiment resolve_experiment(Config config, const std::optional<StoredModel>& origin,
                              const Progress& progress) {
  Experiment experiment{.task = open_task(config, origin)};
  experiment.length = RunLength(config, experiment.task.train->size());
  experiment.last_step =
      progress.origin_step + experiment.length.steps_left(progress.origin_step, progress.origin_samples);
  experiment.schedule = resolve_schedule(config, experiment.last_step);
  if (config.trains) check_set_names(config, experiment);
  experiment.config = std::move(config);
  return experiment;
}

}  // namespace trainer
