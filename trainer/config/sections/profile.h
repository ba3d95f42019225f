// The `profile` keys.
#pragma once

#include <cstdint>
#include <optional>

#include "trainer/config/section.h"

namespace trainer {

struct ProfileSection {
  std::optional<int64_t> start_step;
  std::optional<int64_t> end_step;
  std::optional<double> peak_tflops;

  // It may be called only if `start_step` is set.
  int64_t last_step() const { return end_step.value_or(*start_step); }
};

void declare(KeyTable& t, ProfileSection& c);
void settle(ProfileSection& c, const Config& config);

}  // namespace trainer
