// How the norm kernels hold a row in registers.
#pragma once

#include "cuda/kernels/launch.cuh"

namespace trainer::cuda {

// Each thread holds three packs, so one warp holds 768 16-bit values and needs no barrier.
inline constexpr int kRowPacks = 3;

// The threads along x share a row. A row too wide for them is taken in spans, and read again on each pass.
template <int N>
struct NormRow {
  NormRow(int64_t row_width, int most_threads)
      : width(static_cast<int>(row_width)),
        threads(threads_for(ceil_div(row_width / N, kRowPacks), most_threads)),
        span(threads * kRowPacks * N) {}

  __device__ bool stays_in_registers() const { return width <= span; }

  // Calls `body(slot, column)` for this thread's packs of the span from `start`.
  template <typename Body>
  __device__ void for_each_pack(int start, Body body) const {
#pragma unroll
    for (int slot = 0; slot < kRowPacks; ++slot) {
      const int column = start + (slot * threads + thread_x()) * N;
      if (column < width) body(slot, column);
    }
  }

  int width;
  int threads;
  int span;
};

}  // namespace trainer::cuda
