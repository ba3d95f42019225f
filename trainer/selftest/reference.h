// The oracle: a device in host memory whose kernels are plain fp64 loops, slow and easy to check by eye.
#pragma once

#include <memory>

#include "core/device.h"

namespace trainer::selftest {

// Its streams do all work at once, on the calling thread.
std::unique_ptr<Device> open_reference_device();

}  // namespace trainer::selftest
