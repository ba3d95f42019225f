// The one way to launch a kernel, and the usual ways to spread work over its threads.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "core/arithmetic.h"
#include "cuda/gpu.h"
#include "cuda/kernels/platform.cuh"
#include "cuda/status.h"

namespace trainer::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr int kBlockThreads = 256;
inline constexpr int kBlockWarps = kBlockThreads / kWarpSize;
inline constexpr int64_t kFloatBytes = sizeof(float);

// Grids are one-dimensional, since only the x dimension may exceed 65535.
struct Grid {
  int64_t blocks = 0;
  int threads_x = kBlockThreads;
  int threads_y = 1;
  int64_t shared_bytes = 0;
};

// `action` completes the sentence "CUDA failed to ...".
template <typename... Params>
void launch(const Queue& queue, const char* action, const Grid& grid, void (*kernel)(Params...),
            std::type_identity_t<Params>... params) {
  if (grid.blocks == 0) return;
  ensure(grid.blocks <= std::numeric_limits<int32_t>::max(), "a grid has too many blocks");
  constexpr int64_t kSharedBytesByDefault = int64_t{48} * 1024;
  if (grid.shared_bytes > kSharedBytesByDefault) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               static_cast<int>(grid.shared_bytes)),
          action);
  }
  void* addresses[] = {static_cast<void*>(&params)...};
  check(cudaLaunchKernel(kernel, dim3(grid.blocks), dim3(grid.threads_x, grid.threads_y), addresses,
                         static_cast<size_t>(grid.shared_bytes), queue.stream),
        action);
}

// Thread and block indices are returned signed, so that they mix with sizes.
__device__ inline int thread_x() { return static_cast<int>(threadIdx.x); }
__device__ inline int thread_y() { return static_cast<int>(threadIdx.y); }
__device__ inline int threads_x() { return static_cast<int>(blockDim.x); }
__device__ inline int threads_y() { return static_cast<int>(blockDim.y); }
__device__ inline int block_index() { return static_cast<int>(blockIdx.x); }
__device__ inline int block_count() { return static_cast<int>(gridDim.x); }

inline Grid thread_per_item(int64_t items) { return {.blocks = ceil_div(items, kBlockThreads)}; }
__device__ inline int64_t item_index() { return int64_t{block_index()} * threads_x() + thread_x(); }

inline Grid warp_per_row(int64_t rows) {
  return {.blocks = ceil_div(rows, kBlockWarps), .threads_x = kWarpSize, .threads_y = kBlockWarps};
}
__device__ inline int64_t row_index() { return int64_t{block_index()} * threads_y() + thread_y(); }

// Returns a thread count in whole warps, which is enough for `items` if the limit `most` allows.
inline int threads_for(int64_t items, int most) {
  return static_cast<int>(std::min<int64_t>(round_up(items, kWarpSize), most));
}

}  // namespace trainer::cuda
