// The `amp` keys.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "trainer/config/section.h"

namespace trainer {

struct AmpSection {
  bool fp32_grad_accum = true;
  bool fp32_grad_reduce = true;
  std::variant<std::string, double> loss_scale = "dynamic";  // A policy, or a fixed scale.
  double initial_scale = 65536;
  int64_t loss_scale_window = 1000;
  int64_t hysteresis = 2;
  bool consecutive_hysteresis = false;
  double min_loss_scale = 1;
  std::optional<double> max_loss_scale;
  std::string on_overflow = "skip";
  int64_t max_consecutive_skips = 10;

  bool scale_is(const char* policy) const { return loss_scale == decltype(loss_scale)(policy); }
};

void declare(KeyTable& t, AmpSection& c);
void settle(AmpSection& c, const Config& config);

}  // namespace trainer
