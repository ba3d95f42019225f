// The device that the tests of optimizers and schedules run on, chosen at link time.
#pragma once

#include <memory>

#include "core/device.h"

namespace trainer {

std::unique_ptr<Device> open_tested_device();

}  // namespace trainer
