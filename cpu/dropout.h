// Applies dropout masks, for the operations that fuse one in.
#pragma once

#include "core/positions.h"
#include "cpu/window.h"

namespace trainer::cpu {

// output = dropout(input) + the optional residual, for a sample's elements from `first` on. Arrays may alias.
void apply_mask(const DropoutMask& mask, int64_t sample, int64_t first, const float* input,
                const float* residual, float* output, int64_t count);

// The dropout of an [N, C] tensor, which may be off.
class RowDropout {
 public:
  RowDropout(const Dropout& dropout, const Tensor& tensor) : mask_(dropout.mask), index_(dropout, tensor) {}

  // `apply_mask` for a block of one row.
  void apply(const Block& segment, const float* input, const float* residual, float* output) const;

 private:
  DropoutMask mask_;
  RowMaskIndex index_;
};

}  // namespace trainer::cpu
