#include "cpu/backend.h"
#include "tests/optim/tested_device.h"

namespace trainer {

std::unique_ptr<Device> open_tested_device() { return cpu::open_device(2); }

}  // namespace trainer
