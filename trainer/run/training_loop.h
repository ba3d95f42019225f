// The one training loop. Every decision in it follows from values that all ranks share.
#pragma once

#include <chrono>

#include "optim/loss_scaler.h"
#include "trainer/checkpoint/manifest.h"
#include "trainer/data/batch_loader.h"
#include "trainer/engine/engine.h"
#include "trainer/report/reporter.h"
#include "trainer/run/experiment.h"

namespace trainer {

// Where a run keeps its checkpoints. Every rank makes the same calls.
class RunStore : public Immovable {
 public:
  virtual void save(const Progress& progress) = 0;
  // Adds validation losses to the newest checkpoint, whose weights they are of.
  virtual void add_validation(const Progress& progress) = 0;
};

class TrainingLoop {
 public:
  struct Parts {
    const Experiment& experiment;
    Engine& engine;
    BatchLoader& loader;
    LossScaler& scaler;
    Reporter& reporter;
    RunStore& store;
  };

  TrainingLoop(const Parts& parts, Progress progress);

  // Trains to the end, then saves and validates.
  const Progress& run();

 private:
  using Clock = std::chrono::steady_clock;

  int64_t steps_left() const;
  bool due(const std::optional<int64_t>& interval) const;
  StepResult step();
  void skip_non_finite(const StepResult& result, int64_t first_sample);
  void validate();
  void save();

  Parts parts_;
  const Config& config_;
  Progress progress_;
  Clock::time_point last_save_ = Clock::now();
  int64_t saved_position_ = progress_.samples;
};

}  // namespace trainer
