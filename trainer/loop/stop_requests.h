// Collects requests to save or to stop from signals, files and clocks. Each rank votes and the votes are
// summed, so that all ranks obey at the same step.
#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "comm/job/job.h"
#include "trainer/config/config.h"
#include "trainer/engine/engine.h"
#include "trainer/loop/loop_context.h"

namespace trainer {

class StopRequests {
 public:
  using Clock = std::chrono::steady_clock;

  // trainer.max_time counts from `start`.
  StopRequests(Job& job, const Config& config, RunStore& store, Clock::time_point start);

  // Returns this rank's votes, which the step sums over the ranks.
  Votes vote();
  // Takes the summed votes, and confirms a save that every rank has written.
  void count(const Votes& sum);
  // Votes and counts over the control channel, for when no step carries the votes.
  void poll();

  bool wants_save() const { return wants_save_; }
  const std::optional<std::string>& stop_reason() const { return stop_reason_; }

  void on_save();
  // Removes the files that have been obeyed. The store must have finished.
  void on_end();

 private:
  Votes own_votes();
  bool time_is_up();
  void take(const Votes& sum);
  void remove_file(const char* name) const;

  Job& job_;
  const Config& config_;
  RunStore& store_;
  std::filesystem::path folder_;
  Clock::time_point start_;
  Clock::time_point last_save_ = Clock::now();
  Clock::time_point next_look_;  // When the folder is next checked for SAVE and STOP.
  Clock::time_point step_start_;
  std::optional<double> step_seconds_;  // It is empty until the session has begun a step.
  bool warned_of_overrun_ = false;

  bool wants_save_ = false;
  bool save_file_seen_ = false;
  bool stop_file_seen_ = false;
  std::optional<std::string> stop_reason_;
};

}  // namespace trainer
