// What falls due between steps: validation, and ReduceLROnPlateau's look at an epoch. All of it follows from
// the progress alone, so what a stop cuts short is made up for on resuming.
#pragma once

#include <utility>

#include "trainer/loop/loop_context.h"
#include "trainer/loop/requests.h"

namespace trainer {

class ValidationScheduler {
 public:
  ValidationScheduler(const LoopContext& parts, Progress& progress, Requests& requests)
      : parts_(parts), progress_(progress), requests_(requests) {}

  // Returns whether it gave a score that is worth saving.
  bool review();
  // Scores the sets that these weights have no loss for yet, unless the run must stop.
  void validate();
  bool is_validated() const;
  // Spent on validation since the last call.
  double take_milliseconds() { return std::exchange(milliseconds_, 0); }

 private:
  // That of checkpoint.best_set, or else the mean.
  std::optional<double> watched(const std::map<std::string, double>& by_set) const;
  void close_epoch(int64_t epochs);

  const LoopContext& parts_;
  Progress& progress_;
  Requests& requests_;
  double milliseconds_ = 0;
};

}  // namespace trainer
