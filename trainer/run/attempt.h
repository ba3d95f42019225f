// One rank's attempt at a run: opens the hardware, loads the state, and trains to the end or to a stop.
#pragma once

#include <optional>

#include "comm/job/job.h"
#include "trainer/run/checkpointer.h"
#include "trainer/run/start.h"
#include "trainer/setup/worker.h"

namespace trainer {

// It holds all that other ranks may be waiting on, so that an error in `run` unwinds none of it.
class Attempt : public Immovable {
 public:
  Attempt(Job& job, Start& start) : job_(job), start_(start), config_(start.experiment.config) {}

  // Returns kFinished or kStopped.
  ExitStatus run();

 private:
  void open_hardware();
  void open_folder();
  ExitStatus train();
  void rescue_save();

  Job& job_;
  Start& start_;
  const Config& config_;
  Worker worker_;
  LossScaler scaler_{{}};
  Reporter reporter_;
  std::optional<Checkpointer> store_;
};

}  // namespace trainer
