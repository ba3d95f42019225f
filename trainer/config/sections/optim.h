// The `optim` keys.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "trainer/config/section.h"

namespace trainer {

struct OptimSection {
  std::string name = "adam";
  std::optional<double> lr;
  std::pair<double, double> betas = {0.9, 0.999};
  double eps = 1e-8;
  std::optional<double> weight_decay;
};

void declare(KeyTable& t, OptimSection& c);
void settle(OptimSection& c, Config& config);

}  // namespace trainer
