// Times each kernel at the shapes of GPT-2 124M, to show how near the hardware's limits it runs.
#pragma once

#include <functional>
#include <string>

#include "core/device.h"

namespace trainer::selftest {

struct Timing {
  std::string name;
  double milliseconds = 0;  // The median.
  std::string rate;         // "2710 GB/s, 91% of a copy" or "702.4 TFLOP/s".
};

// Uses the device's preferred precision and micro-batch. The first timing is of a plain copy.
void time_kernels(Device& device, const std::function<void(const Timing&)>& observe);

}  // namespace trainer::selftest
