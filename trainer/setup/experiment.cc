#include "trainer/setup/experiment.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "trainer/setup/schedule_settings.h"

namespace trainer {
namespace {

void check_set_names(const Experiment& experiment) {
  const Config& config = experiment.config;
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

Experiment open_experiment(const Config& parsed, const std::optional<StoredModel>& origin, Sets sets) {
  Task task = open_task(parsed, origin, sets);
  Config config = resolved_config(parsed, task.keys);
  return {.config = std::move(config), .task = std::move(task)};
}

}  // namespace

Config resolved_config(const Config& parsed, const ResolvedKeys& keys) {
  Config config = parsed;
  config.model.settings = keys.model;
  config.data.tokenizer = keys.tokenizer;
  config.speech = keys.speech;
  if (keys.save_on_best && !parsed.is_set("checkpoint.on_best"))
    config.checkpoint.on_best = *keys.save_on_best;
  return config;
}

bool Experiment::is_validated(const Progress& progress) const {
  return std::ranges::all_of(
      task.validation, [&](const ValidationSet& set) { return progress.val_losses.contains(set.name); });
}

Experiment resolve_experiment(const Config& parsed, const std::optional<StoredModel>& origin,
                              const Progress& progress) {
  Experiment experiment = open_experiment(parsed, origin, Sets::kAll);
  const Config& config = experiment.config;
  experiment.length = RunLength(config, experiment.task.train->size());
  experiment.last_step =
      progress.origin_step + experiment.length.steps_left(progress.origin_step, progress.origin_samples);
  experiment.schedule = resolve_schedule(config, experiment.last_step);
  if (config.trains) check_set_names(experiment);
  return experiment;
}

Experiment resolve_evaluation(const Config& parsed, const StoredModel& model) {
  return open_experiment(parsed, model, Sets::kValidation);
}

}  // namespace trainer
