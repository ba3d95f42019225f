#include "cpu/window.h"

#include "cpu/vectors.h"

namespace trainer::cpu {

const float* read_gain(const Tensor& weight, float offset, Arena& scratch) {
  if (offset == 0 || weight.empty()) return read_vector(weight, scratch);
  auto* gain = scratch.take(DType::kF32, weight.size()).as<float>();
  widen(weight, gain);
  for (int64_t i = 0; i < weight.size(); ++i) gain[i] += offset;
  return gain;
}

Window::Window(const Submatrix& matrix, Arena& scratch, int64_t capacity)
    : tensor_(matrix.whole), first_column_(matrix.first_column) {
  if (!tensor_.empty() && tensor_.dtype != DType::kF32) buffer_ = scratch.take(DType::kF32, capacity);
}

// This runs for each row of most kernels, where calling `Tensor::slice_rows` slows a small bf16 step by 4%.
Submatrix Window::stored() const {
  ensure(block_.row >= 0 && block_.row + block_.rows <= tensor_.rows, "a block lies outside its tensor");
  Tensor rows = tensor_;
  rows.data = static_cast<std::byte*>(rows.data) + block_.row * rows.cols * size_of(rows.dtype);
  rows.rows = block_.rows;
  return {rows, block_.col, block_.cols};
}

void Window::load() const { widen(stored(), static_cast<float*>(buffer_.data)); }

void Window::store() const { narrow(static_cast<const float*>(buffer_.data), stored()); }

}  // namespace trainer::cpu
