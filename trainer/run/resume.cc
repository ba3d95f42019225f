#include "trainer/run/resume.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/text.h"
#include "trainer/config/changes.h"
#include "trainer/report/console.h"
#include "trainer/run/older_runs.h"

namespace trainer {
namespace {

// The first training file that is new, gone or changed.
std::optional<Difference> changed_file(const std::vector<Fingerprint>& saved,
                                       const std::vector<Fingerprint>& now) {
  // Paths may differ in ways that the config comparison judges; here only the contents count.
  const auto [old_file, new_file] = std::ranges::mismatch(
      saved, now, [](const auto& a, const auto& b) { return a.tokens == b.tokens && a.digest == b.digest; });
  if (old_file == saved.end() && new_file == now.end()) return std::nullopt;
  const auto describe = [](const auto& file, const std::vector<Fingerprint>& files) {
    if (file == files.end()) return std::string("no further file");
    return fmt::format("{} ({} tokens, digest {})", file->path, with_commas(file->tokens), file->digest);
  };
  return Difference{"data.train", describe(old_file, saved), describe(new_file, now)};
}

std::vector<Difference> differences_from(const Experiment& experiment, Config saved, const Manifest* manifest,
                                         bool any_end) {
  Config config = experiment.config;
  if (manifest != nullptr) {  // On either side, `auto` stands for what the run has used.
    saved.trainer.precision = manifest->precision;
    config.trainer.precision = config.trainer.precision.value_or(manifest->precision);
  }
  const int64_t saved_steps = RunLength(saved, experiment.task.train->size()).steps_left(0, 0);
  std::vector<Difference> found =
      differences(saved, config, !any_end && experiment.length.steps_left(0, 0) < saved_steps);
  if (manifest != nullptr) {
    std::ranges::move(changes_in_meaning(experiment, saved, *manifest), std::back_inserter(found));
    if (auto file = changed_file(manifest->data, experiment.task.fingerprints))
      found.push_back(std::move(*file));
  }
  return found;
}

std::string lines_of(const std::vector<Difference>& found) {
  std::string lines;
  for (const Difference& difference : found) {
    lines += fmt::format("\n  {}: was {}, now {}", difference.key, difference.saved, difference.now);
  }
  return lines;
}

// `place` holds the saved run, and `way_out` applies whatever the difference is.
void judge(const Experiment& experiment, const std::vector<Difference>& found, const Manifest* manifest,
           bool branches, const std::string& place, const std::string& way_out) {
  const Config& config = experiment.config;
  std::vector<Difference> refused = found;
  std::erase_if(refused, [&](const Difference& difference) {
    return change_is_allowed(config, difference.key) || (branches && is_overridden(config, difference.key));
  });
  if (!refused.empty()) {
    throw InputError(fmt::format(
        "{} holds a run with other settings:{}\n{}, or name the keys in checkpoint.allow_changes.", place,
        lines_of(refused), way_out));
  }
  if (manifest != nullptr && manifest->model != experiment.task.model) {
    throw InputError(fmt::format("{} holds a model of another shape, which no setting can allow:{}\n{}.",
                                 place, lines_of(found), way_out));
  }
  const auto optimizer = std::ranges::find(found, "optim.name", &Difference::key);
  if (manifest != nullptr && optimizer != found.end() && !(branches && config.checkpoint.reset_optimizer)) {
    throw InputError(
        fmt::format("{} holds the state of another optimizer:{}\nTo go on without it, set checkpoint.from "
                    "and checkpoint.reset_optimizer in a new run.dir.",
                    place, lines_of({*optimizer})));
  }
  if (!found.empty()) say("allowed changes:" + lines_of(found));
}

}  // namespace

void check_same_run(const Experiment& experiment, Config saved, const Manifest* manifest) {
  judge(experiment, differences_from(experiment, std::move(saved), manifest, /*any_end=*/false), manifest,
        /*branches=*/false, experiment.config.run.dir,
        "Choose another run.dir, or move it aside with --fresh");
}

void check_branch(const Experiment& experiment, Config saved, const Manifest* manifest) {
  const CheckpointSection& settings = experiment.config.checkpoint;
  saved.checkpoint = settings;
  // Once a count starts again, the two ends are not on one scale.
  const bool any_end = settings.reset_optimizer || settings.reset_dataloader;
  judge(experiment, differences_from(experiment, std::move(saved), manifest, any_end), manifest,
        /*branches=*/true, "checkpoint.from " + *settings.from, "Use that run's settings");
}

}  // namespace trainer
