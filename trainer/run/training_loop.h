// The one training loop. Every decision in it follows from values that all ranks share.
#pragma once

#include <chrono>
#include <functional>

#include "optim/loss_scaler.h"
#include "trainer/checkpoint/manifest.h"
#include "trainer/data/batch_loader.h"
#include "trainer/engine/engine.h"
#include "trainer/report/reporter.h"
#include "trainer/run/experiment.h"

namespace trainer {

class TrainingLoop {
 public:
  struct Parts {
    const Experiment& experiment;
    Engine& engine;
    BatchLoader& loader;
    LossScaler& scaler;
    Reporter& reporter;
    std::function<void(const Progress&)> save;  // Called on every rank.
  };

  TrainingLoop(Parts parts, Progress progress);

  // Trains to the end, then validates and saves.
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
};

}  // namespace trainer
