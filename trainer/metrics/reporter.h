// Tells what a run does, on the console, in metrics.jsonl and to TensorBoard.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "core/error.h"
#include "core/profile/phase_timer.h"
#include "trainer/metrics/metrics_log.h"
#include "trainer/metrics/tensorboard.h"
#include "trainer/metrics/throughput.h"

namespace trainer {

struct StepReport {
  int64_t step = 0;
  int64_t steps_left = 0;
  int64_t position = 0;  // Of its first sample.
  double loss = 0;
  double grad_norm = 0;
  double learning_rate = 0;
  double loss_scale = 1;
  int64_t step_tokens = 0;
  int64_t total_tokens = 0;
  double milliseconds = 0;
  std::vector<Metric> figures;
  PhaseTimes times{};
  double data_wait_ms = 0;
  double checkpoint_ms = 0;  // This and the next are since the update before, and not part of the step.
  double validation_ms = 0;
  std::optional<double> mfu;
  std::optional<SlowestRank> slowest;
  MetricsLog::Fields sent_bytes;  // By rank 0, along each axis of the mesh.
  int64_t graph_launches = 0;     // By rank 0.
};

// A batch that gave no update.
struct Setback {
  std::string reason;
  int64_t position = 0;
  double old_scale = 1;
  double new_scale = 1;
};

struct Rollback {
  int64_t step = 0;  // That the run is back at.
  std::string reason;
  int64_t first_position = 0;  // Of those that it will step over.
  int64_t last_position = 0;
  double old_scale = 1;
  double new_scale = 1;
};

struct SaveReport {
  int64_t step = 0;
  std::filesystem::path folder;
  int64_t bytes = 0;
  double stall_seconds = 0;  // For which rank 0 could not train.
  double seconds = 0;        // Until the checkpoint had its name.
};

class Reporter {
 public:
  // Until then it is silent, as it stays on the ranks other than the leader. Earlier attempts' updates are
  // kept up to `step` if this one `resumes` from their checkpoint.
  void open(const std::filesystem::path& metrics_file, int64_t step, int64_t log_every, bool resumes);

  void trained(const StepReport& report);
  void validated(const std::string& set, double loss, int64_t tokens, std::span<const Metric> metrics = {});
  void skipped(const Setback& setback) { set_back("skip", "skipped a batch", setback); }
  void retried(const Setback& setback) { set_back("retry", "repeating a batch", setback); }
  void stepped_over(int64_t first_position, int64_t last_position);
  // Also drops the records of the updates that were undone.
  void rolled_back(const Rollback& rollback);
  // For the console only.
  void remark(const std::string& text);
  void copy_records_to(const std::filesystem::path& file) { metrics_->copy_to(file); }

  // These two may be called from any thread. An attempt that finishes or stops closes its files in `ended`.
  void saved(const SaveReport& report);
  void ended(ExitStatus status, const std::string& reason, const MetricsLog::Fields& peaks = {});

 private:
  // Also copies the numbers to TensorBoard, under `group`.
  void write(const char* event, const std::string& group, const MetricsLog::Fields& fields);
  void show(const StepReport& report);
  void set_back(const char* event, const char* action, const Setback& setback);

  std::optional<MetricsLog> metrics_;
  std::optional<TensorBoardLog> board_;
  std::atomic<int64_t> step_ = 0;
  int64_t first_step_ = 0;
  int64_t log_every_ = 1;
  ThroughputMeter throughput_;  // Since the last progress line.
};

}  // namespace trainer
