// The `spikes` keys.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "trainer/config/section.h"

namespace trainer {

struct SpikesSection {
  bool skip = false;
  int64_t max_rollbacks = 0;
  std::optional<double> loss_sigmas = 6;
  std::optional<double> norm_sigmas = 6;
  int64_t window = 128;
  int64_t patience = 10;
  std::vector<std::pair<int64_t, int64_t>> skip_positions;  // Each range includes both ends.
};

void declare(KeyTable& t, SpikesSection& c);
void settle(SpikesSection& c, const Config& config);

}  // namespace trainer
