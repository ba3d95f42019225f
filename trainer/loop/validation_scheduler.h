// Runs validation between steps, and gives ReduceLROnPlateau its value at the end of each epoch. What is due
// follows from the progress alone, so work that a stop cuts short is done on resuming.
#pragma once

#include <utility>

#include "trainer/loop/loop_context.h"
#include "trainer/loop/stop_requests.h"

namespace trainer {

class ValidationScheduler {
 public:
  ValidationScheduler(const LoopContext& context, Progress& progress, StopRequests& requests)
      : context_(context), progress_(progress), stop_requests_(requests) {}

  // Does what is due before the next step. Returns whether a new validation score should be saved.
  bool review();
  // Scores the sets that these weights have no loss for yet, unless the run must stop.
  void validate();
  bool is_validated() const;
  // Returns the time spent on validation since the last call.
  double take_milliseconds() { return std::exchange(milliseconds_, 0); }

 private:
  // Returns the value of checkpoint.best_set, or else the mean over all sets.
  std::optional<double> monitored_value(const std::map<std::string, double>& by_set) const;
  void close_epoch(int64_t epochs);

  const LoopContext& context_;
  Progress& progress_;
  StopRequests& stop_requests_;
  double milliseconds_ = 0;
};

}  // namespace trainer
