#include "cuda/backend.h"
#include "tests/optim/tested_device.h"

namespace trainer {

std::unique_ptr<Device> open_tested_device() { return cuda::open_device(0); }

}  // namespace trainer
