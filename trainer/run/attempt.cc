#include "trainer/run/attempt.h"

#include "trainer/loop/training_loop.h"
#include "trainer/metrics/console.h"
#include "trainer/run/expectations.h"
#include "trainer/setup/amp_settings.h"
#include "trainer/setup/summary.h"
#include "trainer/tasks/sample.h"

namespace trainer {

ExitStatus Attempt::run() {
  open_hardware();
  job_.set_phase("loading");
  store_.emplace(job_, start_, worker_, scaler_, reporter_);
  const std::string loaded = store_->load();
  job_.barrier();  // The folder is touched only once every rank is ready.
  if (job_.is_leader()) open_folder();
  store_->check_folder();
  if (job_.is_leader()) {
    print_summary(job_, start_.experiment, worker_);
    say(loaded);
    start_.extension.announce();
  }
  ExitStatus status{};
  try {
    status = train();
  } catch (const std::exception&) {
    rescue_save();
    throw;
  }
  if (status == ExitStatus::kFinished && job_.is_leader() && config_.model.sample_prompt) {
    job_.set_phase("sampling");
    store_.reset();
    worker_.engine.reset();  // To make room.
    print_sample(config_, *worker_.device);
  }
  return status;
}

void Attempt::open_hardware() {
  // `auto` keeps a run in the precision that it began with, on whatever hardware it goes on.
  std::optional<DType> precision = config_.trainer.precision;
  if (!precision && start_.checkpoint) precision = start_.checkpoint->manifest().precision;
  worker_.open(job_, start_.experiment, precision);
  scaler_ = LossScaler(loss_scale_options(config_.amp, worker_.layout.precision()));
}

void Attempt::open_folder() {
  start_.folder->begin(config_, start_.experiment.task.fingerprints);
  start_.extension.keep_checkpoints();
  const int64_t step = start_.progress.step;
  reporter_.open(start_.folder->metrics_file(), step, config_.trainer.log_every_n_steps,
                 /*resumes=*/store_->holds(step));
  job_.on_failure([this](ExitStatus status, const std::string& message) {
    start_.folder->release();
    if (start_.folder->is_held()) reporter_.ended(status, message);
  });
}

ExitStatus Attempt::train() {
  MemoryWatch memory(job_.rank(), *worker_.device, worker_.host.get());
  TrainingLoop loop(
      {job_, start_.experiment, *worker_.engine, *worker_.loader, scaler_, reporter_, *store_, &memory},
      start_.progress, start_.time);
  const std::optional<std::string> stop_reason = loop.run();
  store_->stop_if_lost(loop.progress());
  const MetricsLog::Fields peaks = report_peaks(job_, *worker_.device);
  if (job_.is_leader() && !stop_reason) judge_run(config_.expect, loop.progress());
  job_.barrier();
  job_.on_failure({});
  const ExitStatus status = stop_reason ? ExitStatus::kStopped : ExitStatus::kFinished;
  const bool by_steps = loop.progress().step >= start_.experiment.length.max_steps;
  reporter_.ended(status, stop_reason.value_or(by_steps ? "reached max_steps" : "reached max_epochs"), peaks);
  return status;
}

// A lone rank needs nobody's word to commit the save that an error overtook.
void Attempt::rescue_save() {
  try {
    if (job_.size() == 1 && start_.folder->is_held()) store_->finish();
  } catch (const std::exception& error) {
    warn(error.what());
  }
}

}  // namespace trainer
