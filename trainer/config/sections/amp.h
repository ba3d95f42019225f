// The `amp` keys.
#pragma once

#include <cstdint>
#include <optional>

#include "trainer/config/section.h"

namespace trainer {

struct AmpSection {
  bool fp32_grad_accum = true;
  bool fp32_grad_reduce = true;
  std::optional<double> loss_scale;  // Empty is `dynamic`.
  double initial_scale = 65536;
  int64_t loss_scale_window = 1000;
  int64_t hysteresis = 2;
  double min_loss_scale = 1;
  int64_t max_consecutive_skips = 10;
};

void declare(KeyTable& t, AmpSection& c);
void settle(AmpSection& c, Config& config);

}  // namespace trainer
