// What a run's metrics.jsonl tells, read back.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace trainer::compare {

// Stands for a number that is absent, or was not finite.
inline constexpr double kNone = std::numeric_limits<double>::quiet_NaN();

// The fields of a `train` record that say where its time went.
inline constexpr auto kTimeFields =
    std::to_array<std::string_view>({"data_wait_ms", "forward_ms", "loss_ms", "backward_ms", "comm_wait_ms",
                                     "optimizer_ms", "swap_in_ms", "swap_out_ms"});

struct Update {
  double step = kNone;
  double tokens = kNone;
  double loss = kNone;
  double grad_norm = kNone;
  double lr = kNone;
  double loss_scale = kNone;
  double tokens_per_second = kNone;
  double step_ms = kNone;
  double mfu = kNone;
  std::array<float, kTimeFields.size()> times{};
};

struct Validation {
  double step = kNone;
  double loss = kNone;
  double wer = kNone;
};

struct History {
  std::vector<Update> updates;                                 // In order of step.
  std::map<std::string, std::vector<Validation>> validations;  // By set, likewise.
  std::string status = "unfinished";  // Unless an `end` record has closed the last attempt.
  std::string reason;
  int64_t skips = 0;
  int64_t rollbacks = 0;
  double save_ms = 0;     // For which training stood still.
  int64_t bad_lines = 0;  // Not counting an unfinished last one.
};

// The run may still be writing. Of two records of one step, the later counts.
History read_history(const std::filesystem::path& metrics_file);

}  // namespace trainer::compare
