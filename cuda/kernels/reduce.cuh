// Reductions among threads, in a fixed order. Every thread takes part and gets the result.
#pragma once

#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/pack.cuh"

namespace trainer::cuda {

inline constexpr float kLog2E = 1.4426950408889634F;
// A running maximum starts at this value. It is finite, so that subtracting it from itself gives no NaN.
inline constexpr float kLowest = std::numeric_limits<float>::lowest();
inline constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

__device__ inline float fast_exp(float value) { return fast_exp2(value * kLog2E); }

struct Sum {
  template <typename Value>
  __device__ Value operator()(Value a, Value b) const {
    return a + b;
  }
};

struct Maximum {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Reduces over each aligned group of `kLanes` lanes.
template <int kLanes = kWarpSize, typename Value, typename Combine>
__device__ Value reduce_lanes(Value value, Combine combine) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(0xffffffffU, value, distance));
  }
  return value;
}

// `reduce_x` uses this many bytes at the start of shared memory: a double for each warp.
inline constexpr int64_t kReduceBytes = kWarpSize * sizeof(double);

template <typename T>
__device__ T* shared_after_reduce() {
  return reinterpret_cast<T*>(static_cast<char*>(shared_memory()) + kReduceBytes);
}

// Reduces over the threads that share `thread_y()`, which must be whole warps.
template <typename Value, typename Combine>
__device__ Value reduce_x(Value value, Combine combine) {
  value = reduce_lanes(value, combine);
  const int warps = threads_x() / kWarpSize;
  if (warps == 1) return value;
  Value* per_warp = static_cast<Value*>(shared_memory()) + int64_t{thread_y()} * warps;
  if (thread_x() % kWarpSize == 0) store(per_warp + thread_x() / kWarpSize, value);
  __syncthreads();
  value = load(per_warp);
#pragma unroll 1
  for (int warp = 1; warp < warps; ++warp) value = combine(value, load(per_warp + warp));
  __syncthreads();
  return value;
}

}  // namespace trainer::cuda
