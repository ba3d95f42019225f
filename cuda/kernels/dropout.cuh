// Dropout over the rows of an [N, C] tensor, as a kernel's argument.
#pragma once

#include "core/positions.h"
#include "cuda/kernels/pack.cuh"

namespace trainer::cuda {

class RowDropout {
 public:
  RowDropout(const Dropout& dropout, const Tensor& tensor) : mask_(dropout.mask), index_(dropout, tensor) {}

  // N divides the width and the column, so a pack never straddles two draws.
  template <typename T, int N>
  __device__ Floats<N> apply(const Pack<T, N>& pack, int64_t row, int64_t column) const {
    if (!mask_.active()) return widen(pack);
    constexpr int kGroup = DropoutMask::kGroupSize;
    const MaskPlace place = index_.at(row, column);
    const RandomBits bits = mask_.draw(place.sample, place.element / kGroup);
    const int first_lane = N == kGroup ? 0 : static_cast<int>(place.element % kGroup);
    return make_pack<float, N>([&](int i) { return pack[i] * mask_.factor(bits, first_lane + i); });
  }

 private:
  DropoutMask mask_;
  RowMaskIndex index_;
};

}  // namespace trainer::cuda
