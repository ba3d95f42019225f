#include "trainer/run/resume_point.h"

#include <fmt/format.h>

#include <utility>

#include "trainer/config/parse.h"
#include "trainer/run/resume_check.h"
#include "trainer/tasks/hub_inputs.h"
#include "trainer/tasks/text_files.h"

namespace trainer {
namespace {

// Every rank calls it. The checkpoint that checkpoint.from names is only read.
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

// Applies the checkpoint.reset_* keys, which have fairseq's meanings, to the source's progress.
Progress branch_progress(Progress source, const CheckpointSection& settings) {
  Progress progress = std::move(source);
  progress.spikes.good_step.reset();  // That step's checkpoint belongs to the source run.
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

}  // namespace

StoredState::StoredState(Job& job, const Config& config, bool fresh) : local_config(config) {
  job.set_phase("loading");
  if (job.is_leader()) folder.emplace(config.run.dir, fresh);
  if (!fresh) checkpoint = find_checkpoint(config.run.dir, &job);
  if (folder && !checkpoint) folder_config = folder->saved_config();
  branches = !checkpoint && config.checkpoint.from;
  if (branches) checkpoint = open_branch_source(job, config);

  if (checkpoint) {
    checkpoint_config = parse_saved_config(checkpoint->manifest().config, checkpoint->folder().string());
    progress = checkpoint->manifest().progress;
    // The manifest of an FP8 run names bf16, so here `auto` takes the precision from the stored config.
    if (!config.trainer.precision && checkpoint_config->trainer.fp8) {
      local_config.trainer.precision = checkpoint_config->trainer.precision;
      local_config.trainer.fp8 = true;
    }
  }
  if (branches) progress = branch_progress(progress, config.checkpoint);
  const std::optional<Config>& saved = folder_config ? folder_config : checkpoint_config;
  HubInputs inputs(local_config, saved ? &*saved : nullptr, &job);
  if (config.model.from) {
    // Once there is a checkpoint, the folder that the run started from need no longer exist.
    const bool same = checkpoint_config && checkpoint_config->model.from == config.model.from;
    origin = same ? checkpoint->model() : inputs.open_origin();
  }
  inputs.fetch_data();
}

ResumePoint::ResumePoint(Job& job, const Config& config, bool fresh)
    : StoredState(job, config, fresh), experiment(resolve_experiment(local_config, origin, progress)) {
  if (folder_config) check_same_run(experiment, *folder_config, nullptr);
  if (folder && checkpoint_config) {
    using enum Extension::Source;
    Extension::Source source = kAnotherRun;
    if (branches) {
      check_branch(experiment, *checkpoint_config, &checkpoint->manifest());
    } else {
      check_same_run(experiment, *checkpoint_config, &checkpoint->manifest());
      source = folder->past().finished_step > 0 ? kFinishedRun : kUnfinishedRun;
    }
    tokenizer_warning = check_saved_tokenizer(experiment.config, *checkpoint, experiment.task);
    extension = Extension(experiment, *checkpoint_config, *checkpoint, source);
  }
  job.barrier();
  if (branches && experiment.length.steps_left(progress.step, progress.samples) == 0) {
    config.refuse("checkpoint.from",
                  fmt::format("is at step {} and data position {}, where this run would end; raise "
                              "trainer.max_steps or max_epochs",
                              progress.step, progress.samples));
  }
}

bool ResumePoint::is_complete() const {
  return experiment.length.steps_left(progress.step, progress.samples) == 0 &&
         experiment.is_validated(progress);
}

}  // namespace trainer
