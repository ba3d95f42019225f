// Which GPUs the kernels were built for.
#pragma once

#include <driver_types.h>

#include <vector>

namespace trainer::cuda {

// Compute capabilities, such as 80 and 90.
std::vector<int> built_capabilities();

// Has the driver load a kernel on the current GPU, which fails if no code in the binary suits that GPU.
cudaError_t load_a_kernel(cudaFuncAttributes& attributes);

}  // namespace trainer::cuda
