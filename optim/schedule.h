// The learning rate, as a pure function of the number of updates applied.
#pragma once

#include <cstdint>

namespace trainer {

struct Schedule {
  enum class Kind : uint8_t { kConstant, kCosineAnnealing };

  Kind kind = Kind::kConstant;
  double peak = 0;
  double floor = 0;
  int64_t max_steps = 0;
  int64_t warmup_steps = 0;
  int64_t constant_steps = 0;  // Spent at the floor, at the end.

  // The rate of the update that follows `updates` applied ones.
  double rate(int64_t updates) const;
};

}  // namespace trainer
