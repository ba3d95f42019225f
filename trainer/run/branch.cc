#include "trainer/run/branch.h"

#include <fmt/format.h>

#include <utility>

namespace trainer {

Checkpoint open_branch_source(Job& job, const Config& config) {
  const std::string& source = *config.checkpoint.from;
  const auto contents =
      config.checkpoint.reset_optimizer ? Checkpoint::Contents::kModel : Checkpoint::Contents::kAll;
  if (auto found = find_checkpoint(source, &job, {.contents = contents})) return std::move(*found);
  const std::filesystem::path path = source;
  std::string problem =
      std::filesystem::exists(path) ? "is no checkpoint, and no run that has one" : "does not exist";
  if (std::filesystem::exists(path / "config.json")) problem += "; a Hugging Face folder goes in model.from";
  config.refuse("checkpoint.from", fmt::format("{} {}", source, problem));
}

// The resets are fairseq's.
Progress branch_progress(Progress source, const CheckpointSection& settings) {
  Progress progress = std::move(source);
  progress.spikes.good_step.reset();  // That was a checkpoint of the source's.
  if (settings.reset_optimizer) {
    progress.step = 0;
    progress.hopeless_skips = 0;
    progress.diagnosis.clear();
  }
  if (settings.reset_optimizer || settings.reset_lr_scheduler) progress.plateau = {};
  if (settings.reset_optimizer || settings.reset_meters) progress.best_score.reset();
  if (settings.reset_meters) {
    progress.tokens = 0;
    progress.skips = 0;
    progress.first_loss.reset();
    progress.spikes = {.skip_positions = progress.spikes.skip_positions};
  }
  if (settings.reset_dataloader) {
    progress.samples = 0;
    progress.plateau.epochs = 0;
    progress.spikes.skip_positions.clear();
  }
  if (settings.reset_optimizer || settings.reset_dataloader) {
    progress.origin_step = progress.step;
    progress.origin_samples = progress.samples;
  }
  return progress;
}

}  // namespace trainer
