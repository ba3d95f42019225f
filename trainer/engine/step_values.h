// The few numbers that pass between host and device each step. Kernels read and write them in device memory.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "core/device.h"
#include "core/update/tables.h"
#include "trainer/engine/memory_planner.h"

namespace trainer {

// Numbers that a step sums over all ranks at no extra cost, such as wishes to save or to stop.
using Votes = std::array<double, 8>;

// One all-reduce sums everything from `totals` on, together with the model's named sums, which follow.
struct StepValues {
  int64_t update = 0;
  float gradient_scale = 0;
  double own_squares = 0;  // In local mode, the sum of the squares of this replica's gradients.
  StepSums totals;
  Votes votes{};
};

// One StepValues and the named sums, on the device and on the host.
class StepTensors {
 public:
  StepTensors(MemoryPlanner& planner, int64_t named_count)
      : named_count_(named_count),
        device_(planner.device.take_bytes(kNamedOffset + (2 * named_count + 1) * kDouble)),
        host_(planner.host.take_bytes(device_.bytes())) {
    planner.account("workspace");
  }

  // The named sums start as zeros.
  void upload(Stream& stream, const StepValues& values) const {
    std::fill_n(static_cast<std::byte*>(host_.data), host_.bytes(), std::byte{0});
    *host_.as<StepValues>() = values;
    stream.copy(host_, device_);
  }
  // Once the stream has done this, `values` and `named_values` are up to date.
  void download(Stream& stream) const { stream.copy(device_, host_); }
  const StepValues& values() const { return *host_.as<StepValues>(); }
  std::span<const double> named_values() const {
    return {field(host_, kNamedOffset, named_count_).as<const double>(), static_cast<size_t>(named_count_)};
  }

  Tensor update() const { return field(device_, offsetof(StepValues, update), 1, DType::kI64); }
  Tensor gradient_scale() const {
    return field(device_, offsetof(StepValues, gradient_scale), 1, DType::kF32);
  }
  Tensor own_squares() const { return field(device_, offsetof(StepValues, own_squares), 1); }
  Tensor totals() const { return field(device_, kSummedOffset, 2); }
  Tensor gradient_squares() const { return totals().slice(1, 1); }
  Tensor summed() const {
    return field(device_, kSummedOffset, (kNamedOffset - kSummedOffset) / kDouble + named_count_);
  }
  // Tensor-parallel ranks all add the same values, so only one is `counted`. The others' sums are dropped.
  Tensor loss_sum(bool counted) const {
    return counted ? totals().slice(0, 1) : field(device_, kNamedOffset + 2 * named_count_ * kDouble, 1);
  }
  Tensor named_sums(bool counted) const {
    return field(device_, kNamedOffset + (counted ? 0 : named_count_ * kDouble), named_count_);
  }

 private:
  static constexpr int64_t kDouble = sizeof(double);
  static constexpr int64_t kSummedOffset = offsetof(StepValues, totals);
  static constexpr int64_t kNamedOffset = sizeof(StepValues);

  static Tensor field(const Tensor& bytes, int64_t offset, int64_t count, DType dtype = DType::kF64) {
    const Tensor part = bytes.slice(offset, count * size_of(dtype));
    return {part.device, part.data, dtype, count};
  }

  int64_t named_count_;
  Tensor device_;
  Tensor host_;
};

}  // namespace trainer
