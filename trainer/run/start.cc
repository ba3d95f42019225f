#include "trainer/run/start.h"

#include <fmt/format.h>

#include "trainer/config/parse.h"
#include "trainer/run/branch.h"
#include "trainer/run/resume.h"
#include "trainer/tasks/text_files.h"

namespace trainer {

Start::Start(Job& job, const Config& config, bool fresh) {
  job.set_phase("loading");
  if (job.is_leader()) folder.emplace(config.run.dir, fresh);
  if (!fresh) checkpoint = find_checkpoint(config.run.dir, &job);
  const std::optional<Config> unsaved_attempt = folder && !checkpoint ? folder->saved_config() : std::nullopt;
  branches = !checkpoint && config.checkpoint.from;
  if (branches) checkpoint = open_branch_source(job, config);

  std::optional<Config> saved;
  if (checkpoint) {
    saved = parse_saved_config(checkpoint->manifest().config, checkpoint->folder().string());
    progress = checkpoint->manifest().progress;
  }
  if (branches) progress = branch_progress(progress, config.checkpoint);
  if (config.model.from) {
    // Once there is a checkpoint, the folder that the run started from need no longer exist.
    const bool same = saved && saved->model.from == config.model.from;
    origin = same ? checkpoint->model() : open_model(*config.model.from, Pick::kNewest, &job);
  }
  experiment = resolve_experiment(config, origin, progress);
  if (folder && unsaved_attempt) check_same_run(experiment, *unsaved_attempt, nullptr);
  if (folder && saved) {
    (branches ? check_branch : check_same_run)(experiment, *saved, &checkpoint->manifest());
    if (auto warning = check_saved_tokenizer(experiment.config, *checkpoint, experiment.task))
      experiment.task.warnings.push_back(std::move(*warning));
    using enum Extension::Source;
    const auto own_run = folder->past().finished_step > 0 ? kFinishedRun : kUnfinishedRun;
    extension = Extension(experiment, *saved, *checkpoint, branches ? kAnotherRun : own_run);
  }
  job.barrier();
  if (branches && experiment.length.steps_left(progress.step, progress.samples) == 0) {
    config.refuse("checkpoint.from",
                  fmt::format("is at step {} and data position {}, where this run would end; raise "
                              "trainer.max_steps or max_epochs",
                              progress.step, progress.samples));
  }
}

bool Start::is_complete() const {
  return experiment.length.steps_left(progress.step, progress.samples) == 0 &&
         experiment.is_validated(progress);
}

}  // namespace trainer
