// Turns the `optim` and `amp` keys into the plain options of optim/.
#pragma once

#include <cstdint>

#include "optim/loss_scaler.h"
#include "optim/optimizer.h"
#include "optim/schedule.h"
#include "trainer/config/config.h"

namespace trainer {

// `run_steps` is the schedule's length if no key gives one. Phases that do not fit are refused.
Schedule resolve_schedule(const Config& config, int64_t run_steps);
OptimizerOptions optimizer_options(const Config& config);
LossScaleOptions loss_scale_options(const Config::Amp& amp, DType precision);

}  // namespace trainer
