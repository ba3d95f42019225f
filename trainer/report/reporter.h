// Tells what a run does, on the console and in metrics.jsonl.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "core/error.h"
#include "trainer/report/metrics_log.h"

namespace trainer {

struct StepReport {
  int64_t step = 0;
  int64_t steps_left = 0;
  double loss = 0;
  double grad_norm = 0;
  double learning_rate = 0;
  double loss_scale = 1;
  int64_t step_tokens = 0;
  int64_t total_tokens = 0;
  double milliseconds = 0;
  double communication_wait_ms = 0;
};

class Reporter {
 public:
  // A silent one, for the ranks other than the leader.
  Reporter() = default;
  Reporter(const std::filesystem::path& metrics_file, int64_t step, int64_t log_every);

  void trained(const StepReport& report);
  void validated(const std::string& set, double loss, int64_t tokens);
  void skipped(const std::string& reason, double old_scale, double new_scale);
  void saved(const std::filesystem::path& folder);
  // May be called from any thread.
  void ended(ExitStatus status, const std::string& reason);

 private:
  // The steps since the last progress line.
  struct Window {
    int64_t steps = 0;
    int64_t tokens = 0;
    double seconds = 0;
  };

  std::optional<MetricsLog> metrics_;
  std::atomic<int64_t> step_ = 0;
  int64_t first_step_ = 0;
  int64_t log_every_ = 1;
  Window window_;
};

}  // namespace trainer
