// The `optim.sched` keys.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "trainer/config/section.h"

namespace trainer {

struct ScheduleSection {
  std::optional<std::string> name;
  std::optional<int64_t> max_steps;
  std::optional<int64_t> warmup_steps;
  std::optional<double> warmup_ratio;
  std::optional<int64_t> constant_steps;
  std::optional<double> constant_ratio;
  std::optional<double> min_lr;
  std::optional<double> min_lr_ratio;
};

void declare(KeyTable& t, ScheduleSection& c);
void settle(ScheduleSection& c, Config& config);

}  // namespace trainer
