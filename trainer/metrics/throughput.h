// Measures the throughput of a run of steps, and words it for the console.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "trainer/data/task_metrics.h"

namespace trainer {

// Formats a task's metrics, each after two spaces. Rates appear only if the `seconds` that they took are
// given.
std::string describe(std::span<const Metric> metrics, std::optional<double> seconds = {});

// A rank is busy while it does not wait for others.
struct SlowestRank {
  int64_t rank = 0;
  std::string host;
  double busy_ms = 0;
  double median_busy_ms = 0;
};

class ThroughputMeter {
 public:
  void add(int64_t tokens, double milliseconds, const std::optional<double>& mfu,
           const std::optional<SlowestRank>& slowest, std::span<const Metric> metrics = {});

  // `speed` and `time_left` need at least one step to have been added.
  std::string speed() const;
  std::string time_left(int64_t steps) const;
  // Returns "" unless one rank has cost the others a good part of their time.
  std::string straggler() const;

 private:
  int64_t steps_ = 0;
  int64_t tokens_ = 0;
  double milliseconds_ = 0;
  std::vector<Metric> metrics_;      // If a task has metrics, they are shown instead of tokens per second.
  double milliseconds_at_peak_ = 0;  // The steps would take this long at an MFU of 1.
  std::map<std::pair<int64_t, std::string>, double> delays_ms_;  // The key is the rank and its host.
};

}  // namespace trainer
