// What follows from the simulated GPU's compute capability, and from those that the kernels were built for.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace trainer::cuda_sim {

inline constexpr int64_t kMaxSharedBytes = int64_t{227} * 1024;

// For a block that opts in.
int64_t shared_bytes_limit();

// As nvcc's __CUDA_ARCH_LIST__, in which 900 stands for capability 9.0.
std::vector<int> architecture_list();

// The capability that the code which the GPU runs was built for; nothing if no code suits it.
std::optional<int> compiled_for();

}  // namespace trainer::cuda_sim
