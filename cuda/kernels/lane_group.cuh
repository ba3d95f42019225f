// Shares a short vector, such as a head, among a few neighbouring lanes, so that a warp works on several
// vectors at once.
#pragma once

#include "cuda/kernels/reduce.cuh"

namespace trainer::cuda {

template <int N, int kMaxWidth>
struct LaneGroup {
  static constexpr int kSlots = ceil_div(kMaxWidth, kWarpSize* N);  // Packs that a lane may hold.
  static constexpr int kValues = kSlots * N;

  explicit LaneGroup(int64_t vector_width) : width(static_cast<int>(vector_width)) {
    ensure(width <= kMaxWidth, "an attention head is too large");
    while (lanes < kWarpSize && lanes * N < width) lanes *= 2;
  }

  __device__ int index() const { return thread_x() / lanes; }
  __device__ int count() const { return threads_x() / lanes; }
  __device__ int lane() const { return thread_x() & (lanes - 1); }

  // Calls `body(first of this lane's values, column)` for each of its packs.
  template <typename Body>
  __device__ void for_each_pack(Body body) const {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const int column = (slot * lanes + lane()) * N;
      if (column < width) body(slot * N, column);
    }
  }

  // Leaves alone the values that lie past the vector's end.
  template <typename T>
  __device__ void read(const T* vector, float (&values)[kValues]) const {
    for_each_pack([&](int first, int column) {
      const Pack<T, N> pack = load_pack<N>(vector + column);
#pragma unroll
      for (int i = 0; i < N; ++i) values[first + i] = pack[i];
    });
  }

  template <typename T>
  __device__ void write(T* vector, const float (&values)[kValues]) const {
    for_each_pack([&](int first, int column) {
      store_pack(vector + column, make_pack<T, N>([&](int i) { return values[first + i]; }));
    });
  }

  // `sum` adds within a group, and `sum_over_groups` across a warp's groups. The whole warp must call each.
  __device__ float sum(float value) const {
    for (int distance = lanes / 2; distance > 0; distance /= 2)
      value += __shfl_xor_sync(0xffffffffU, value, distance);
    return value;
  }
  __device__ float sum_over_groups(float value) const {
#pragma unroll 1
    for (int distance = lanes; distance < kWarpSize; distance *= 2)
      value += __shfl_xor_sync(0xffffffffU, value, distance);
    return value;
  }

  int width;
  int lanes = 1;
};

}  // namespace trainer::cuda
