// Runs a kernel's blocks one after another, with a fiber for each thread.
#pragma once

#include <driver_types.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <source_location>

#include "tests/cuda_sim/memory.h"

namespace trainer::cuda_sim {

// What the running thread sees.
struct Running {
  uint3 thread{};
  uint3 block{};
  dim3 block_size;
  dim3 grid_size;
  void* shared = nullptr;
  // The block's shared memory, then the allocations that the kernel has touched lately.
  std::array<Allocation, 8> reachable;
};

inline Running running;

// Queues `thread` to run once for each thread of the grid, unless the launch breaks a limit.
cudaError_t launch(dim3 grid, dim3 block, int shared_bytes, cudaStream_t stream,
                   std::function<void()> thread);

// A thread gives way to others only here. All threads of the block, or of the warp, must call.
void synchronize_block(const std::source_location& site);
// Returns the value given by the lane whose number is this one's xor `lane_mask`.
uint64_t exchange_in_warp(uint64_t value, int lane_mask);

// Throws unless the range is aligned device memory, which then becomes reachable.
void check_unfamiliar_access(const void* address, size_t bytes, size_t alignment);

}  // namespace trainer::cuda_sim
