#include "cuda/status.h"

#include <cuda_runtime_api.h>
#include <fmt/format.h>

#include "core/error.h"

namespace trainer::cuda {

void check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Clears the error, which the next launch would otherwise report as its own.
  throw Error(fmt::format("CUDA failed to {}: {} (error {})", action, cudaGetErrorString(status),
                          static_cast<int>(status)));
}

}  // namespace trainer::cuda
