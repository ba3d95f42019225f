#include "trainer/run/resume.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/text.h"
#include "trainer/config/changes.h"
#include "trainer/report/console.h"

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

}  // namespace

void check_same_run(const Experiment& experiment, Config saved, const Manifest* manifest) {
  Config config = experiment.config;
  if (manifest != nullptr) {  // On either side, `auto` stands for what the run has used.
    saved.trainer.precision = manifest->precision;
    config.trainer.precision = config.trainer.precision.value_or(manifest->precision);
  }
  const int64_t saved_steps = RunLength(saved, experiment.task.train->size()).steps_left(0, 0);
  std::vector<Difference> found =
      differences(saved, config, experiment.length.steps_left(0, 0) < saved_steps);
  if (manifest != nullptr) {
    if (auto file = changed_file(manifest->data, experiment.task.fingerprints))
      found.push_back(std::move(*file));
  }

  std::string allowed;
  std::string refused;
  for (const Difference& difference : found) {
    (change_is_allowed(config, difference.key) ? allowed : refused) +=
        fmt::format("\n  {}: was {}, now {}", difference.key, difference.saved, difference.now);
  }
  if (!refused.empty()) {
    throw InputError(
        fmt::format("{} holds a run with other settings:{}\nChoose another run.dir, move it aside with "
                    "--fresh, or name the keys in checkpoint.allow_changes.",
                    config.run.dir, refused));
  }
  if (manifest != nullptr && manifest->model != experiment.task.model) {
    throw InputError(
        fmt::format("{} holds a model of another shape, which no setting can allow:{}\nChoose another "
                    "run.dir, or move it aside with --fresh.",
                    config.run.dir, allowed));
  }
  if (!allowed.empty()) say("allowed changes:" + allowed);
}

}  // namespace trainer
