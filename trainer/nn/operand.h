// A factor of a linear layer's matmuls. In FP8, the kernel that makes one also rounds it where it can.
#pragma once

#include <cstdint>

#include "core/arena.h"
#include "core/fp8.h"
#include "trainer/nn/block.h"

namespace trainer {

// The forms in which a linear layer reads an operand in training.
struct OperandForms {
  bool values = true;
  bool codes = false;
  bool transposed = false;  // The weight's gradient reads these codes.
  Fp8Format format = Fp8Format::kE4M3;
};

struct Operand {
  Operand(const Tensor& tensor = {}) : values(tensor) {}
  // What the backward pass reads of an input lies in `kept`, and the rest in `scratch`.
  Operand(Arena& kept, Arena& scratch, DType precision, int64_t rows, int64_t cols, const OperandForms& forms)
      : values((forms.values ? kept : scratch).take(precision, rows, cols)) {
    if (!forms.codes) return;
    rounded = {forms.format, scratch.take(DType::kU8, rows, cols),
               kept.take(DType::kU8, forms.transposed ? cols : 0, round_up(rows, kFp8Multiple)),
               kept.take(DType::kF32, 1), !forms.values};
  }

  // Leaves out those codes of an input that no matmul will read before they are made again.
  void drop_unread_codes(const BlockCall& call, Recompute recompute) {
    if (recompute != Recompute::kNone && !call.is_backward()) rounded.transposed = {};
    if (recompute == Recompute::kSelective && call.is_backward()) rounded.codes = {};
    if (!call.training() || (rounded.codes.empty() && rounded.transposed.empty())) rounded = {};
  }

  // The transposed codes are left out.
  Operand slice_rows(int64_t first, int64_t count) const {
    Operand part(values.slice_rows(first, count));
    if (!rounded.empty())
      part.rounded = {rounded.format, rounded.codes.slice_rows(first, count), {}, rounded.scale};
    return part;
  }

  Tensor values;
  Fp8Codes rounded;  // Without these, an FP8 layer rounds the values itself.
};

}  // namespace trainer
