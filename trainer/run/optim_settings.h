// Turns the `optim` keys into the plain options of optim/.
#pragma once

#include "optim/optimizer.h"
#include "trainer/config/config.h"

namespace trainer {

OptimizerOptions optimizer_options(const Config& config);

}  // namespace trainer
