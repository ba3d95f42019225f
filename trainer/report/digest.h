// Summarises a run's history as a few numbers, and as curves whose size does not grow with the run.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "trainer/report/history.h"

namespace trainer::report {

// A point stands for some neighbouring steps. Their extremes are kept, so that a spike of one step still
// shows.
struct Point {
  double step = kNone;  // This is the last of the steps.
  double tokens = kNone;
  double mean = kNone;
  double low = kNone;
  double high = kNone;
};

using Curve = std::vector<Point>;

struct Validation {
  double step = kNone;
  double loss = kNone;
  double wer = kNone;
};

struct SetDigest {
  Validation last;
  Validation best;  // The best has the lowest loss.
  Curve loss;
  Curve wer;
};

struct Digest {
  std::string status = "unfinished";  // An `end` record that closes the last attempt sets the status.
  std::string reason;
  int64_t step = 0;
  int64_t tokens = 0;
  int64_t skips = 0;
  int64_t rollbacks = 0;
  int64_t bad_lines = 0;
  double last_loss = kNone;
  double best_loss = kNone;
  double tokens_per_second = kNone;  // This is the median over steps.
  double mfu = kNone;                // This is the median over steps.
  double seconds = 0;                // This is the time spent in steps and saves.
  std::map<std::string, SetDigest> sets;
  std::map<std::string, Curve> curves;                   // The key is a field of the `train` records.
  std::vector<std::pair<std::string, double>> times_ms;  // Each phase has its mean time in a step.
};

// Of two records of one step, the later counts. Memory does not grow with the file.
Digest digest_of(const std::filesystem::path& metrics_file);

}  // namespace trainer::report
