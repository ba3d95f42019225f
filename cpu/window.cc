#include "cpu/window.h"

#include "cpu/vectors.h"

namespace trainer::cpu {

Window::Window(const Tensor& tensor, Arena& scratch, int64_t capacity) : tensor_(tensor) {
  if (!tensor.empty() && tensor.dtype != DType::kF32) buffer_ = scratch.take(DType::kF32, capacity);
}

Matrix Window::staged() const {
  return {buffer_.reshape(block_.rows, block_.cols).as<float>(), block_.rows, block_.cols, block_.cols};
}

Tensor Window::stored_row(int64_t index) const {
  return tensor_.slice((block_.row + index) * tensor_.cols + block_.col, block_.cols);
}

void Window::load() const {
  const Matrix matrix = staged();
  for (int64_t row = 0; row < matrix.rows; ++row) widen(stored_row(row), matrix.row(row));
}

void Window::store() const {
  const Matrix matrix = staged();
  for (int64_t row = 0; row < matrix.rows; ++row) narrow(matrix.row(row), stored_row(row));
}

}  // namespace trainer::cpu
