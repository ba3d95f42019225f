// What follows from the simulated GPU's compute capability, and from those that the kernels were built for.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace trainer::cuda_sim {

inline constexpr int64_t kMaxSharedBytes = int64_t{227} * 1024;

// Returns the shared memory limit of a block that opts in to more.
int64_t shared_bytes_limit();

// Stands in for nvcc's __CUDA_ARCH_LIST__, in which 900 means capability 9.0.
std::vector<int> architecture_list();

// Returns the compute capability of the code that the GPU runs, or nullopt if no code suits it.
std::optional<int> compiled_for();

}  // namespace trainer::cuda_sim
