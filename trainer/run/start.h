// Where an attempt starts: the folder, its checkpoint, and the experiment. Finding it changes nothing on
// disk.
#pragma once

#include <chrono>
#include <optional>

#include "comm/job/job.h"
#include "trainer/run/extension.h"
#include "trainer/run/run_folder.h"
#include "trainer/setup/experiment.h"

namespace trainer {

struct Start {
  // Every rank calls it. A folder that holds another run is refused.
  Start(Job& job, const Config& config, bool fresh);

  // Whether the last step has been taken, and every validation set scored after it.
  bool is_complete() const;

  std::chrono::steady_clock::time_point time = std::chrono::steady_clock::now();
  std::optional<RunFolder> folder;  // On the leader only.
  std::optional<Checkpoint> checkpoint;
  bool branches = false;  // Whether that is the one in checkpoint.from, rather than the run's own.
  std::optional<StoredModel> origin;  // What model.from names.
  Experiment experiment;
  Progress progress;
  Extension extension;  // On the leader only.
};

}  // namespace trainer
