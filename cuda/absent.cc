// Stands in for the back end in a build without a CUDA toolkit.
#include "cuda/backend.h"
#include "cuda/gpu_info.h"

namespace trainer::cuda {

Availability probe() {
  return {.problem =
              "this binary was built without CUDA; rebuild it with a CUDA 13 toolkit, which "
              "TRAINER_CUDA=conda installs",
          .unusable_gpu = gpu_is_exposed()};
}

std::optional<int> runtime_version() { return std::nullopt; }

std::unique_ptr<Device> open_device(int /*index*/) { throw InputError(probe().problem); }

std::optional<int64_t> hopper_workspace_bytes(const KernelLimits& /*limits*/) { return std::nullopt; }

}  // namespace trainer::cuda
