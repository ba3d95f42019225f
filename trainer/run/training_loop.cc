#include "trainer/run/training_loop.h"

#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "trainer/run/validation.h"

namespace trainer {

TrainingLoop::TrainingLoop(const Parts& parts, Progress progress)
    : parts_(parts), config_(parts_.experiment.config), progress_(std::move(progress)) {}

const Progress& TrainingLoop::run() {
  while (steps_left() > 0) {
    const StepResult result = step();
    if (!result.applied || steps_left() == 0) continue;
    if (due(config_.trainer.val_check_interval)) validate();
    if (due(config_.checkpoint.every_n_steps) || result.votes[0] > 0) save();
  }
  // Saved first, so that nothing that happens during validation can lose the weights.
  if (config_.checkpoint.at_end && saved_position_ != progress_.samples) save();
  validate();
  if (saved_position_ == progress_.samples) parts_.store.add_validation(progress_);
  return progress_;
}

int64_t TrainingLoop::steps_left() const {
  return parts_.experiment.length.steps_left(progress_.step, progress_.samples);
}

bool TrainingLoop::due(const std::optional<int64_t>& interval) const {
  return interval && progress_.step % *interval == 0;
}

StepResult TrainingLoop::step() {
  const Clock::time_point start = Clock::now();
  const Experiment& experiment = parts_.experiment;
  const BatchRequest wanted{.dataset = experiment.task.train.get(),
                            .first = progress_.samples,
                            .end = experiment.length.max_samples};
  const Batch batch = parts_.loader.load(wanted);
  progress_.samples += parts_.loader.samples_in(wanted);
  if (batch.scored_targets == 0) {
    ++progress_.skips;
    parts_.reporter.skipped("it has no scored target", parts_.scaler.scale(), parts_.scaler.scale());
    return {};
  }

  const std::chrono::duration<double, std::ratio<60>> save_interval(config_.checkpoint.every_minutes);
  const StepRequest request{
      .number = progress_.step + 1,
      .learning_rate = experiment.schedule.rate(progress_.step),
      .loss_scale = parts_.scaler.scale(),
      .votes = {save_interval.count() > 0 && start - last_save_ >= save_interval ? 1.0 : 0.0}};
  const StepResult result = parts_.engine.train(batch, request);
  if (!result.applied) {
    skip_non_finite(result, wanted.first);
    return result;
  }

  parts_.scaler.update(/*overflow=*/false);
  if (++progress_.step == 1) progress_.first_loss = result.loss;
  progress_.tokens += batch.scored_targets;
  progress_.hopeless_skips = 0;
  progress_.val_losses.clear();
  parts_.reporter.trained(
      {.step = progress_.step,
       .steps_left = steps_left(),
       .loss = result.loss,
       .grad_norm = result.grad_norm,
       .learning_rate = request.learning_rate,
       .loss_scale = request.loss_scale,
       .step_tokens = batch.scored_targets,
       .total_tokens = progress_.tokens,
       .milliseconds = std::chrono::duration<double, std::milli>(Clock::now() - start).count(),
       .communication_wait_ms = result.communication_wait_ms});
  return result;
}

void TrainingLoop::skip_non_finite(const StepResult& result, int64_t first_sample) {
  // A lower scale can cure an overflow in the backward pass, but not a bad forward pass.
  const bool overflow = std::isfinite(result.loss);
  const char* reason = overflow ? "a gradient is not finite" : "the loss is not finite";
  const double old_scale = parts_.scaler.scale();
  if (!overflow || !parts_.scaler.can_back_off()) ++progress_.hopeless_skips;
  if (overflow) parts_.scaler.update(/*overflow=*/true);
  ++progress_.skips;
  parts_.reporter.skipped(reason, old_scale, parts_.scaler.scale());
  if (progress_.hopeless_skips >= config_.amp.max_consecutive_skips) {
    throw Error(
        fmt::format("diverged at step {}: {} at data positions {} to {}, after {} such batches in a row; "
                    "try a lower optim.lr or a longer warm-up",
                    progress_.step + 1, reason, first_sample, progress_.samples - 1,
                    progress_.hopeless_skips),
        ExitStatus::kDiverged);
  }
}

void TrainingLoop::validate() {
  for (const ValidationSet& set : parts_.experiment.task.validation) {
    const auto [loss, tokens] = score(parts_.engine, parts_.loader, *set.samples, config_.trainer);
    progress_.val_losses[set.name] = loss;
    parts_.reporter.validated(set.name, loss, tokens);
  }
}

void TrainingLoop::save() {
  parts_.store.save(progress_);
  saved_position_ = progress_.samples;
  last_save_ = Clock::now();
}

}  // namespace trainer
