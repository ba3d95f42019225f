// Finds where a training session starts: from nothing, from the run's own checkpoint, or from that of
// another run. Finding it changes nothing in the run's folder.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "comm/job/job.h"
#include "trainer/run/extension.h"
#include "trainer/run/run_folder.h"
#include "trainer/setup/experiment.h"

namespace trainer {

// What is on disk for a run before its config is resolved.
struct StoredState {
  StoredState(Job& job, const Config& config, bool fresh);

  // Whether the run goes on from a checkpoint of its own.
  bool resumes() const { return checkpoint && !branches; }

  std::chrono::steady_clock::time_point time = std::chrono::steady_clock::now();
  std::optional<RunFolder> folder;  // Only the leader has it.
  // The leader reads the folder's config.yaml if an earlier session left that but no checkpoint.
  std::optional<Config> folder_config;
  std::optional<Checkpoint> checkpoint;
  std::optional<Config> checkpoint_config;
  bool branches = false;  // Whether the checkpoint is that of checkpoint.from, rather than the run's own.
  Config local_config;    // This is the given config, once what it names on the hub has been downloaded.
  std::optional<StoredModel> origin;  // The model that model.from names.
  Progress progress;
};

// The stored state, together with the experiment that goes on from it.
struct ResumePoint : StoredState {
  // Every rank calls it. A folder that holds another run is refused.
  ResumePoint(Job& job, const Config& config, bool fresh);

  // Whether the last step has been taken, and every validation set has been evaluated after it.
  bool is_complete() const;

  const Experiment experiment;
  // Only the leader works out the extension and the warning.
  Extension extension;
  std::optional<std::string> tokenizer_warning;
};

}  // namespace trainer
