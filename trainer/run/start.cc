#include "trainer/run/start.h"

#include <algorithm>

#include "trainer/config/parse.h"
#include "trainer/run/resume.h"

namespace trainer {

Start::Start(Job& job, const Config& config, bool fresh) {
  if (job.is_leader()) folder.emplace(config.run.dir, fresh);
  if (!fresh) checkpoint = find_checkpoint(config.run.dir, &job);

  std::optional<Config> saved;
  if (checkpoint) {
    saved = parse_saved_config(checkpoint->manifest().config, checkpoint->folder().string());
    progress = checkpoint->manifest().progress;
  } else if (folder) {
    saved = folder->saved_config();
  }
  if (config.model.from) {
    // Once there is a checkpoint, the folder that the run started from need no longer exist.
    const bool same = checkpoint && saved && saved->model.from == config.model.from;
    origin = same ? checkpoint->model() : open_model(*config.model.from, Pick::kNewest, &job);
  }
  experiment = resolve_experiment(config, origin);
  if (folder && saved) check_same_run(experiment, *saved, checkpoint ? &checkpoint->manifest() : nullptr);
  job.barrier();
}

bool Start::is_complete() const {
  return experiment.length.steps_left(progress.step, progress.samples) == 0 &&
         std::ranges::all_of(experiment.task.validation, [&](const ValidationSet& set) {
           return progress.val_losses.contains(set.name);
         });
}

}  // namespace trainer
