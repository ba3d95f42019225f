// Counts the usable GPUs, and explains why there are none.
#include <cuda_runtime_api.h>
#include <fmt/format.h>

#include "cuda/backend.h"
#include "cuda/gpu_info.h"

namespace trainer::cuda {
namespace {

std::string explain(cudaError_t status) {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
    return "no NVIDIA driver is installed; CUDA 13 needs driver 580 or later";
  }
  if (status == cudaErrorInsufficientDriver) {
    return fmt::format("the NVIDIA driver supports only CUDA {}.{}; update it to 580 or later for CUDA 13",
                       driver / 1000, driver % 1000 / 10);
  }
  if (status != cudaSuccess && status != cudaErrorNoDevice) {
    return fmt::format("CUDA failed to start: {}; check the driver with nvidia-smi",
                       cudaGetErrorString(status));
  }
  return gpus_are_hidden() ? "CUDA_VISIBLE_DEVICES hides every GPU; unset it to use one"
                           : "the NVIDIA driver finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES";
}

}  // namespace

std::optional<int> runtime_version() { return CUDART_VERSION; }

Availability probe() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return {.device_count = count};
  return {.problem = explain(status), .unusable_gpu = gpu_is_exposed()};
}

}  // namespace trainer::cuda
