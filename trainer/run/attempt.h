// One rank's attempt at a run: opens the hardware, loads the state, and trains to the end.
#pragma once

#include <memory>
#include <optional>

#include "comm/job.h"
#include "trainer/checkpoint/saver.h"
#include "trainer/run/start.h"
#include "trainer/run/training_loop.h"
#include "trainer/run/worker.h"

namespace trainer {

// It holds all that other ranks may be waiting on, so that an error in `run` unwinds none of it.
class Attempt final : public RunStore {
 public:
  Attempt(Job& job, Start& start) : job_(job), start_(start), config_(start.experiment.config) {}

  void run();

  void save(const Progress& progress) override;
  void add_validation(const Progress& progress) override;

 private:
  void open_hardware();
  // Returns what was loaded, for the console.
  std::string load_state();
  void open_folder();

  Job& job_;
  Start& start_;
  const Config& config_;
  Worker worker_;
  LossScaler scaler_{{}};
  std::unique_ptr<Reporter> reporter_ = std::make_unique<Reporter>();
  std::optional<Saver> saver_;
};

}  // namespace trainer
