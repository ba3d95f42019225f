#include "trainer/run/older_runs.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/text.h"
#include "trainer/data/file_search.h"

namespace trainer {
namespace {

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

}  // namespace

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

}  // namespace trainer
