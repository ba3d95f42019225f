// The facts about a GPU that size its launches and workspaces.
#pragma once

#include <driver_types.h>

#include <cstdint>

namespace trainer::cuda {

struct Gpu {
  int capability = 0;  // 90 for Hopper.
  int multiprocessors = 0;
  int64_t max_shared_bytes = 0;  // For one block that opts in.
};

// Where kernels are launched.
struct Queue {
  Gpu gpu;
  cudaStream_t stream = nullptr;
};

}  // namespace trainer::cuda
