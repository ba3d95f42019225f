// Tells outliers from the latest normal updates, and takes a run back to before a sustained spike.
#pragma once

#include <string>

#include "trainer/loop/loop_context.h"

namespace trainer {

class SpikePolicy {
 public:
  SpikePolicy(const LoopContext& context, Progress& progress);

  // Returns whether the run must save now, to have something to roll back to.
  bool start();

  // Moves the data position past what is to be stepped over, and returns where the next such range begins.
  int64_t step_over();
  void set_limits(StepRequest& request) const;

  // Takes the finite result of the batch at `position`, once `progress` has counted any update.
  void observe(const StepResult& result, int64_t position);
  void on_outlier() { ++progress_.spikes.outliers; }
  bool is_sustained() const { return active_ && progress_.spikes.outliers >= settings_.patience; }

  bool can_roll_back() const { return progress_.spikes.rollbacks < settings_.max_rollbacks; }
  void roll_back(const std::string& reason);
  // Takes a sustained spike for the new normal, so that a change in the data is not skipped for ever.
  void accept();

 private:
  // Returns why a finite result is an outlier, or "" if it is none.
  std::string outlier(const StepResult& result) const;

  const LoopContext& context_;
  const SpikesSection& settings_;
  Progress& progress_;
  bool active_;
};

}  // namespace trainer
