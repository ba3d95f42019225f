// Reads the simulator's settings from the environment.
#pragma once

#include "tests/cuda_sim/simulator.h"

namespace trainer::cuda_sim {

Settings settings_from_environment();

}  // namespace trainer::cuda_sim
