// Notes the largest magnitude of what a kernel writes, for the cast to FP8 that follows (core/kernels.h).
#pragma once

#include <cuda_runtime_api.h>

#include "core/fp8.h"
#include "cuda/kernels/reduce.cuh"

namespace trainer::cuda {

struct Largest {
  __device__ uint32_t operator()(uint32_t a, uint32_t b) const { return a > b ? a : b; }
};

// Returns the optional maxima, which are zeros by the time that the next kernel starts.
inline int32_t* cleared_maxima(const Queue& queue, const Tensor& maxima) {
  if (!maxima.empty()) check(cudaMemsetAsync(maxima.data, 0, maxima.bytes(), queue.stream), "clear maxima");
  return maxima.as<int32_t>();
}

class LargestMagnitude {
 public:
  // Returns its argument, so that it can stand inside a store.
  template <typename T, int N>
  __device__ Pack<T, N> include(const Pack<T, N>& pack) {
    // Only bf16 is ever rounded to FP8.
    if constexpr (std::is_same_v<T, BFloat16>) {
#pragma unroll
      for (int i = 0; i < N; ++i) bits_ = Largest{}(bits_, Fp8Codec::magnitude_of(pack[i]));
    }
    return pack;
  }

  __device__ uint32_t bits() const { return bits_; }

  // Whole warps call this. They spread over the maxima, since atomics on one address would take turns. The
  // maximum of integers does not depend on their order.
  __device__ void publish(int32_t* maxima) const {
    if (maxima == nullptr) return;
    const uint32_t largest = reduce_lanes(bits_, Largest{});
    const int64_t thread = (int64_t{block_index()} * threads_y() + thread_y()) * threads_x() + thread_x();
    if (thread % kWarpSize == 0)
      atomic_max(maxima + thread / kWarpSize % kMaxima, static_cast<int32_t>(largest));
  }

 private:
  uint32_t bits_ = 0;
};

}  // namespace trainer::cuda
