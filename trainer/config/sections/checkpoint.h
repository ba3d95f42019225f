// The `checkpoint` keys.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "trainer/config/section.h"

namespace trainer {

struct CheckpointSection {
  std::optional<int64_t> every_n_steps;
  double every_minutes = 30;
  int64_t keep_last = 3;
  bool at_end = true;
  std::vector<std::string> allow_changes;
};

void declare(KeyTable& t, CheckpointSection& c);
void settle(CheckpointSection& c, Config& config);

}  // namespace trainer
