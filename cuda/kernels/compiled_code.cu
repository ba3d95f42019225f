#include "cuda/kernels/compiled_code.h"
#include "cuda/kernels/platform.cuh"

namespace trainer::cuda {
namespace {

__global__ void empty_kernel() {}

}  // namespace

std::vector<int> built_capabilities() {
  std::vector<int> capabilities{__CUDA_ARCH_LIST__};
  for (int& capability : capabilities) capability /= 10;
  return capabilities;
}

cudaError_t load_a_kernel(cudaFuncAttributes& attributes) {
  return cudaFuncGetAttributes(&attributes, empty_kernel);
}

}  // namespace trainer::cuda
