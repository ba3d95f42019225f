#include "trainer/run/resume_check.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/text.h"
#include "trainer/config/changes.h"
#include "trainer/data/file_search.h"
#include "trainer/metrics/console.h"

namespace trainer {
namespace {

// Earlier versions read ** in a glob as *.
void compare_globs(const char* key, const std::vector<Source>& saved, const std::vector<Source>& now,
                   std::vector<Difference>& found) {
  for (const Source& source : saved) {
    std::string shallow = source.path;
    for (size_t place = shallow.find("**"); place != std::string::npos; place = shallow.find("**"))
      shallow.erase(place, 1);
    if (shallow == source.path || std::ranges::count(now, source.path, &Source::path) == 0) continue;
    const int64_t before = std::ssize(search_files(shallow).paths);
    const int64_t after = std::ssize(search_files(source.path).paths);
    if (before == after) continue;
    found.push_back({key,
                     fmt::format("{} files, since the version that stored the run read {} as {}",
                                 with_commas(before), source.path, shallow),
                     fmt::format("{}, since ** stands for any number of folders", with_commas(after))});
  }
}

std::vector<Source> validation_sources(const Config& config) {
  std::vector<Source> sources;
  for (const NamedSources& set : config.data.val.value_or(std::vector<NamedSources>{}))
    sources.insert(sources.end(), set.sources.begin(), set.sources.end());
  return sources;
}

// Returns the settings that read as they did in `saved`, but gave other samples in the earlier version of the
// program that stored the run.
std::vector<Difference> changes_in_meaning(const Experiment& experiment, const Config& saved,
                                           const Manifest& manifest) {
  // A saved config lists every key of its version, and this key came with the present meanings.
  if (saved.is_set("data.join_files")) return {};
  const Config& config = experiment.config;
  std::vector<Difference> found;
  compare_globs("data.train", saved.data.train, config.data.train, found);

  // Other validation samples matter only where new losses would be ranked against stored ones.
  const Progress& progress = manifest.progress;
  const bool is_complete =
      experiment.length.steps_left(progress.step, progress.samples) == 0 && experiment.is_validated(progress);
  if (is_complete || (!progress.best_score && progress.val_losses.empty())) return found;
  compare_globs("data.val", validation_sources(saved), validation_sources(config), found);
  const std::optional<int64_t>& limit = config.trainer.limit_val_batches;
  const auto is_limited = [&](const ValidationSet& set) {
    return set.samples->size() > *limit * config.trainer.global_batch_size;
  };
  if (limit && limit == saved.trainer.limit_val_batches &&
      std::ranges::any_of(experiment.task.validation, is_limited)) {
    found.push_back(
        {"trainer.limit_val_batches", "the first batches of each set, in the version that stored the run",
         "a sample spread over the whole set, whose losses cannot be compared with the stored ones"});
  }
  return found;
}

// Returns the first training file that is new, gone or changed.
std::optional<Difference> changed_file(const std::vector<Fingerprint>& saved,
                                       const std::vector<Fingerprint>& now) {
  // Paths may differ in ways that the config comparison judges; here only the contents count.
  const auto [old_file, new_file] = std::ranges::mismatch(saved, now, same_contents);
  if (old_file == saved.end() && new_file == now.end()) return std::nullopt;
  const auto describe = [](const Fingerprint& file) {
    return fmt::format("{} ({} tokens, digest {})", file.path, with_commas(file.tokens), file.digest);
  };
  const auto lists = [](const std::vector<Fingerprint>& files, const Fingerprint& file) {
    return std::ranges::count(files, file.path, &Fingerprint::path) > 0;
  };
  if (new_file == now.end() || (old_file != saved.end() && !lists(now, *old_file) && lists(saved, *new_file)))
    return Difference{"data.train", describe(*old_file), "without that file"};
  if (old_file == saved.end() || (!lists(saved, *new_file) && lists(now, *old_file)))
    return Difference{"data.train", "without this file", describe(*new_file)};
  return Difference{"data.train", describe(*old_file), describe(*new_file)};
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

// `place` names where the saved run lies, and `way_out` is advice that holds for any difference.
void check_differences(const Experiment& experiment, const std::vector<Difference>& found,
                       const Manifest* manifest, bool branches, const std::string& place,
                       const std::string& way_out) {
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
  const double held_out = saved.data.val_fraction;
  check_differences(
      experiment, differences_from(experiment, std::move(saved), manifest, /*any_end=*/false), manifest,
      /*branches=*/false, experiment.config.run.dir, "Choose another run.dir, or move it aside with --fresh");
  if (manifest != nullptr && experiment.config.data.val_fraction > held_out) {
    warn(fmt::format("data.val_fraction was {}, so set val now has data that this run was trained on",
                     held_out));
  }
}

void check_branch(const Experiment& experiment, Config saved, const Manifest* manifest) {
  const CheckpointSection& settings = experiment.config.checkpoint;
  saved.checkpoint = settings;
  // Once a count starts again, the two ends are not on one scale.
  const bool any_end = settings.reset_optimizer || settings.reset_dataloader;
  check_differences(experiment, differences_from(experiment, std::move(saved), manifest, any_end), manifest,
                    /*branches=*/true, "checkpoint.from " + *settings.from, "Use that run's settings");
}

}  // namespace trainer
