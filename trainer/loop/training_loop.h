// The one training loop. Every decision in it follows from values that all ranks share.
#pragma once

#include <optional>
#include <string>

#include "trainer/loop/overflow_policy.h"
#include "trainer/loop/spike_policy.h"
#include "trainer/loop/stop_requests.h"
#include "trainer/loop/tracer.h"
#include "trainer/loop/validation.h"
#include "trainer/setup/utilization.h"

namespace trainer {

class TrainingLoop : public Immovable {
 public:
  using Clock = StopRequests::Clock;

  TrainingLoop(const LoopContext& context, Progress progress, Clock::time_point start = Clock::now());

  // Trains to the end, then saves and validates; or saves and stops early, and returns why. Data that
  // cannot be read is an InputError, after a save.
  std::optional<std::string> run();
  const Progress& progress() const { return progress_; }

 private:
  std::optional<std::string> run_to_end();
  int64_t steps_left() const;
  bool checkpoint_is_due() const;
  // Returns whether an update was applied and was not rolled back.
  bool step();
  void skip_unscored(int64_t position);
  StepResult train(const Batch& batch, const StepRequest& request);
  StepRequest next_request(int64_t position);
  void count_update(const Batch& batch, const StepResult& result, StepReport report);
  // Returns whether it rolled back.
  bool handle_trouble(const StepResult& result, int64_t position);
  void save();

  LoopContext context_;
  const Config& config_;
  Progress progress_;
  StopRequests stop_requests_;
  OverflowPolicy overflows_{context_, progress_};
  SpikePolicy spikes_{context_, progress_};
  ValidationScheduler validation_{context_, progress_, stop_requests_};
  Tracer tracer_{context_};
  Utilization utilization_{context_.experiment, context_.engine.device(), context_.engine.precision(),
                           context_.job.size()};
  // The latest batches in a row that had no token in the loss.
  struct {
    int64_t count = 0;
    int64_t first_position = 0;
  } unscored_;
  double checkpoint_ms_ = 0;  // The time spent on saving since the last update.
  bool warned_of_graphs_ = false;
};

}  // namespace trainer
