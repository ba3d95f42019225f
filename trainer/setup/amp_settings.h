// Turns the `amp` keys into the options of the loss scaler.
#pragma once

#include <string>
#include <vector>

#include "optim/loss_scaler.h"
#include "trainer/config/config.h"

namespace trainer {

LossScaleOptions loss_scale_options(const AmpSection& amp, DType precision);

std::string describe(const AmpSection& amp, DType precision);

// Keys that have no effect in some circumstance.
struct IdleKeys {
  std::vector<std::string> keys;
  std::string circumstance;
};

std::vector<IdleKeys> idle_amp_keys(const AmpSection& amp, DType precision);

}  // namespace trainer
