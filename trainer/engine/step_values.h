// The few numbers that pass between host and device each step. Kernels read and write them in device memory.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/arena.h"
#include "core/update/tables.h"

namespace trainer {

// Numbers that a step sums over all ranks at no extra cost, such as wishes to save or to stop.
using Votes = std::array<double, 8>;

struct StepValues {
  StepSums totals;
  Votes votes{};
  double own_squares = 0;    // Of this replica's gradients, in local mode.
  double repeated_loss = 0;  // Where the ranks of a tensor group, all but its first, add the same losses.
  int64_t update = 0;
  float gradient_scale = 0;
};

// Device views of the parts of one StepValues.
struct StepTensors {
  explicit StepTensors(Arena& arena) : all(arena.take_bytes(sizeof(StepValues))) {}

  Tensor field(size_t offset, DType dtype = DType::kF64, int64_t count = 1) const {
    const Tensor bytes = all.slice(static_cast<int64_t>(offset), count * size_of(dtype));
    return {bytes.device, bytes.data, dtype, count};
  }

  Tensor all;
  Tensor summed = field(0, DType::kF64, offsetof(StepValues, own_squares) / sizeof(double));
  Tensor totals = summed.slice(0, 2);
  Tensor loss_sum = summed.slice(0, 1);
  Tensor gradient_squares = summed.slice(1, 1);
  Tensor own_squares = field(offsetof(StepValues, own_squares));
  Tensor repeated_loss = field(offsetof(StepValues, repeated_loss));
  Tensor update = field(offsetof(StepValues, update), DType::kI64);
  Tensor gradient_scale = field(offsetof(StepValues, gradient_scale), DType::kF32);
};

}  // namespace trainer
