// The `expect` keys.
#pragma once

#include <cstdint>
#include <optional>

#include "trainer/config/section.h"

namespace trainer {

struct Interval {
  double low = 0;
  double high = 0;
};

struct ExpectSection {
  std::optional<Interval> first_loss;
  std::optional<Interval> val_loss;
  std::optional<int64_t> max_skips;
};

void declare(KeyTable& t, ExpectSection& c);
void settle(ExpectSection& c, const Config& config);

}  // namespace trainer
