// All that kernels need of nvcc beyond plain CUDA C++. The simulator compiles them with a twin of each.
#pragma once

#ifdef __CUDACC__

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "core/dtype.h"

namespace trainer::cuda {

template <typename... Params>
cudaError_t start_kernel(void (*kernel)(Params...), dim3 grid, dim3 block, int shared_bytes,
                         cudaStream_t stream, Params... params) {
  constexpr int kSharedBytesByDefault = 48 * 1024;
  if (shared_bytes > kSharedBytesByDefault) {
    const cudaError_t status =
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
    if (status != cudaSuccess) return status;
  }
  void* addresses[] = {&params...};
  return cudaLaunchKernel(kernel, grid, block, addresses, shared_bytes, stream);
}

// The block's shared memory, all of which is dynamic.
__device__ inline void* shared_memory() {
  extern __shared__ uint4 block_memory[];
  return block_memory;
}

// Only the simulator checks an access.
__device__ inline void check_access(const void* /*address*/, size_t /*bytes*/, size_t /*alignment*/) {}

// Left to itself, nvcc splits some 16-byte stores into four, which each write a quarter of every sector.
__device__ inline void store_vector(void* address, uint4 words) {
  asm volatile("st.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(words.x), "r"(words.y), "r"(words.z),
               "r"(words.w)
               : "memory");
}

// Both are one instruction, good to about two units in the last place.
__device__ inline float fast_exp2(float value) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

__device__ inline float fast_reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

// Rounds two values into one word, with one instruction where the GPU has it.
template <typename T>
__device__ uint32_t round_pair(float low, float high) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  } else {
    const __half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  }
}

}  // namespace trainer::cuda

#endif
