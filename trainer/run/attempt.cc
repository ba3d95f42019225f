#include "trainer/run/attempt.h"

#include <fmt/format.h>

#include "trainer/config/parse.h"
#include "trainer/report/console.h"
#include "trainer/run/amp_settings.h"
#include "trainer/run/summary.h"
#include "trainer/run/verdict.h"

namespace trainer {

void Attempt::run() {
  open_hardware();
  const std::string loaded = load_state();
  saver_.emplace(job_, *worker_.device, worker_.engine->state(),
                 SaverOptions{config_.run.dir, 2048 * kMebibyte, start_.experiment.task.companions,
                              [this](const SaveReport& report) { reporter_->saved(report.folder); }});
  job_.barrier();  // The folder is touched only once every rank is ready.
  if (job_.is_leader()) {
    open_folder();
    print_summary(job_, start_.experiment, worker_);
    say(loaded);
  }

  TrainingLoop loop({start_.experiment, *worker_.engine, *worker_.loader, scaler_, *reporter_, *this},
                    start_.progress);
  const Progress& progress = loop.run();
  if (job_.is_leader()) judge_run(config_.expect, progress);
  job_.barrier();
  job_.on_failure({});
  reporter_->ended(ExitStatus::kFinished, progress.step >= start_.experiment.length.max_steps
                                              ? "reached max_steps"
                                              : "reached max_epochs");
}

void Attempt::save(const Progress& progress) {
  const Task& task = start_.experiment.task;
  saver_->begin({.model = task.model,
                 .precision = worker_.layout.precision(),
                 .tokenizer = task.tokenizer,
                 .config = to_yaml(config_),
                 .progress = progress,
                 .loss_scale = scaler_.is_dynamic() ? std::optional(scaler_.state()) : std::nullopt,
                 .data = task.fingerprints,
                 .cursors = task.train->cursors_at(progress.samples)},
                {.last = config_.checkpoint.keep_last});
  saver_->finish();
}

void Attempt::add_validation(const Progress& progress) {
  if (!job_.is_leader()) return;
  Shelf(config_.run.dir).amend(progress.step, [&](Manifest& manifest) { manifest.progress = progress; });
}

void Attempt::open_hardware() {
  // `auto` keeps a run in the precision that it began with, on whatever hardware it goes on.
  std::optional<DType> precision = config_.trainer.precision;
  if (!precision && start_.checkpoint) precision = start_.checkpoint->manifest().precision;
  worker_.open(job_, start_.experiment, precision);
  scaler_ = LossScaler(loss_scale_options(config_.amp, worker_.layout.precision()));
}

std::string Attempt::load_state() {
  // Taken out of `start_`, since a mapped checkpoint would keep its disk space once deleted.
  const std::optional<Checkpoint> checkpoint = std::exchange(start_.checkpoint, {});
  const std::optional<StoredModel> origin = std::exchange(start_.origin, {});
  if (checkpoint) {
    checkpoint->restore(worker_.engine->state());
    if (const auto& saved = checkpoint->manifest().loss_scale) scaler_.restore(*saved);
    start_.experiment.task.train->resume_at(start_.progress.samples, checkpoint->manifest().cursors);
    return fmt::format("resuming at step {} from {}", start_.progress.step, checkpoint->folder().string());
  }
  if (origin) {
    worker_.engine->state().load(kWeights, origin->weights);
    return fmt::format("starting from the weights of {}{}", config_.model.from.value_or(""),
                       origin->step ? fmt::format(", step {}", *origin->step) : "");
  }
  worker_.engine->state().initialize_weights(static_cast<uint64_t>(config_.run.seed));
  return fmt::format("starting from random weights, seed {}", config_.run.seed);
}

void Attempt::open_folder() {
  if (!start_.folder) return;
  start_.folder->begin(config_, start_.experiment.task.fingerprints);
  Shelf(config_.run.dir).remove_partials();
  reporter_ = std::make_unique<Reporter>(start_.folder->metrics_file(), start_.progress.step,
                                         config_.trainer.log_every_n_steps);
  job_.on_failure(
      [this](ExitStatus status, const std::string& message) { reporter_->ended(status, message); });
}

}  // namespace trainer
