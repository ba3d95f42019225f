// The CPU back end's entry point.
#pragma once

#include <memory>

#include "core/device.h"

namespace trainer::cpu {

// A device whose kernels use `threads` threads, whatever OMP_NUM_THREADS says.
std::unique_ptr<Device> open_device(int threads);

}  // namespace trainer::cpu
