// Times each kernel at the shapes of GPT-2 124M, to show how near the hardware's limits it runs.
#pragma once

#include <functional>
#include <string>

#include "core/device.h"

namespace trainer::selftest {

struct Timing {
  std::string name;
  double milliseconds = 0;  // The median.
  double floor = 0;         // In milliseconds too: the kernel's bytes and operations at the measured peaks.
  std::string rate;         // "2710 GB/s" or "702.4 TFLOP/s".
};

// Uses the device's preferred precision and micro-batch. First come the peaks, of a plain copy and a large
// matmul; then the kernels whose name holds `filter`.
void time_kernels(Device& device, const std::string& filter,
                  const std::function<void(const Timing&)>& observe);

}  // namespace trainer::selftest
