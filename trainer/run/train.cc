#include "trainer/run/train.h"

#include <fmt/format.h>

#include "trainer/metrics/console.h"
#include "trainer/run/attempt.h"
#include "trainer/run/expectations.h"
#include "trainer/run/fail_job.h"

namespace trainer {
namespace {

void say_finished(const Start& start, int64_t step) {
  const bool can_go_on = start.checkpoint && !start.branches;
  say(fmt::format(
      "{} is already finished, at step {}; {} start anew with --fresh", start.experiment.config.run.dir, step,
      can_go_on ? "raise trainer.max_steps to go on, or" : "it has no checkpoint to go on from, so"));
}

// A run may have finished without leaving its last checkpoint, and must not then be trained again.
// One whose last checkpoint is damaged goes on from an earlier one, to make it anew.
bool finished_unsaved(Job& job, const Start& start) {
  if (start.checkpoint && !start.branches && start.experiment.config.checkpoint.at_end) return false;
  const int64_t step = start.folder ? start.folder->past().finished_step : 0;
  const bool finished = step > start.progress.step && step >= start.experiment.last_step;
  if (finished) say_finished(start, step);
  return !job.broadcast(finished ? "finished" : "").empty();
}

}  // namespace

ExitStatus train(Job& job, const Config& config, bool fresh) {
  ExitStatus status = ExitStatus::kFinished;
  Start start(job, config, fresh);
  if (start.is_complete()) {
    if (!job.is_leader()) return status;
    say_finished(start, start.progress.step);
    judge_run(config.expect, start.progress);  // A failure must not turn into a success by being run again.
  } else if (!finished_unsaved(job, start)) {
    const bool resumes = start.checkpoint && !start.branches;
    if (start.folder)
      start.folder->check_records(resumes ? std::optional(start.progress.step) : std::nullopt);
    job.barrier();
    Attempt attempt(job, start);
    or_fail_job(job, [&] { status = attempt.run(); });
  }
  return status;
}

}  // namespace trainer
