// The operations that only speech needs, under the conventions of core/kernels.h.
#pragma once

#include <cstdint>

#include "core/immovable.h"
#include "core/spec_augment.h"
#include "core/tensor.h"

namespace trainer {

// Turns a convolution over time into a matmul: row t of a sample holds the `kernel` frames centred on
// frame t * stride. Frames outside the sample, rows centred past its end, and masked values are zeros.
struct Unfold {
  Tensor features;      // fp32 [frames, F]: the samples, one after another
  Tensor frame_starts;  // int32 [B + 1]
  int64_t kernel = 1;   // Odd.
  int64_t stride = 1;
  SpecAugment augment;
  Tensor samples;  // int64 [B]: global sample numbers. Without them nothing is masked.
  // int64 [1], given with `samples`. Nothing is masked before update `augment.first_update`.
  Tensor update;
  Tensor output;  // [N, kernel * F]
};

// losses = -weight * log P(target), summed over all alignments with the sample's first `length` rows, each of
// which is a softmax over the classes. The last class is the blank. A sample of no rows has a loss of 0.
// With `gradient_scale`, the logits are replaced by scale * the loss's gradient, and 0 in all padding.
struct Ctc {
  Tensor logits;  // [N, padded V]
  int64_t classes = 0;
  Tensor lengths;         // int32 [B]
  Tensor targets;         // int32 [B, L]
  Tensor target_lengths;  // int32 [B]
  Tensor weights;         // fp32 [B]
  Tensor gradient_scale;  // fp32 [1], optional
  Tensor losses;          // fp32 [B]
  Tensor path;            // int32 [N]: each row's first likeliest class, and the blank in padding

  // Scratch memory.
  Tensor row_totals;  // fp64 [N]
  Tensor lattice;     // fp64 [B * (T + 2), at least 2 * the longest target + 1]
  Tensor links;       // int32 [B, classes + L]
};

class SpeechKernels : public Immovable {
 public:
  virtual void unfold(const Unfold& args) = 0;
  virtual void ctc(const Ctc& args) = 0;
};

}  // namespace trainer
