// What would let a job run when no layout does: other ranks, adapters, shorter samples or no kept FP8
// weights.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "trainer/setup/layout_search.h"

namespace trainer {

// The rank of the adapters that are tried.
inline constexpr int64_t kRemedyLoraRank = 16;

// Each of these is enough by itself.
struct Remedies {
  std::vector<int> nearest_ranks;  // If no layout can use the ranks, these counts below and above can.
  std::optional<int> more_ranks;
  enum class Lora : uint8_t { kNo, kPlain, kQuantized } lora = Lora::kNo;
  std::optional<int64_t> seq_length;
  bool drops_fp8_weights = false;
};

// It changes the task to try other models and lengths, and restores it.
Remedies find_remedies(const Config& config, Task& task, const Hardware& hardware, SearchOptions options);

}  // namespace trainer
