// Times each kernel at the shapes of GPT-2 124M, to show how near the hardware's limits it runs.
#pragma once

#include <functional>
#include <string>

#include "core/device.h"

namespace trainer::selftest {

struct Timing {
  std::string name;
  double milliseconds = 0;  // The median.
  // The roofline time, in milliseconds: the kernel's bytes and operations at the measured peak rates.
  double floor = 0;
  std::string rate;  // "2710 GB/s" or "702.4 TFLOP/s".
};

// Uses the device's preferred precision and micro-batch. Reports the peak rates of a plain copy and a large
// matmul first, and then the kernels whose name contains `filter`.
void time_kernels(Device& device, const std::string& filter,
                  const std::function<void(const Timing&)>& observe);

}  // namespace trainer::selftest
