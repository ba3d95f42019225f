// Dropout over the rows of an [N, C] tensor, as a kernel's argument.
#pragma once

#include "core/kernels.h"
#include "cuda/kernels/pack.cuh"

namespace trainer::cuda {

class RowDropout {
 public:
  RowDropout(const Dropout& dropout, const Tensor& tensor) : mask_(dropout.mask), width_(tensor.cols) {
    if (!mask_.active()) return;
    ensure(!dropout.samples.empty() && dropout.first_row + tensor.rows <= UINT32_MAX,
           "dropout lacks the samples of its rows");
    samples_ = dropout.samples.as<const int64_t>();
    length_ = static_cast<uint32_t>(dropout.rows_per_sample(tensor));
    first_row_ = static_cast<uint32_t>(dropout.first_row);
  }

  // N divides the width and the column, so a pack never straddles two draws.
  template <typename T, int N>
  __device__ Floats<N> apply(const Pack<T, N>& pack, int64_t row, int64_t column) const {
    if (!mask_.active()) return widen(pack);
    constexpr int kGroup = DropoutMask::kGroupSize;
    // A 64-bit division would cost more than the draw.
    const uint32_t short_row = first_row_ + static_cast<uint32_t>(row);
    const int64_t element = short_row % length_ * width_ + column;
    const RandomBits bits = mask_.draw(load(samples_ + short_row / length_), element / kGroup);
    const int first_lane = N == kGroup ? 0 : static_cast<int>(element % kGroup);
    return make_pack<float, N>([&](int i) { return pack[i] * mask_.factor(bits, first_lane + i); });
  }

 private:
  DropoutMask mask_;
  int64_t width_;
  const int64_t* samples_ = nullptr;
  uint32_t length_ = 1;
  uint32_t first_row_ = 0;
};

}  // namespace trainer::cuda
