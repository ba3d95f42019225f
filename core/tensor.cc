#include "core/tensor.h"

namespace trainer {

Tensor Tensor::slice(int64_t first, int64_t count) const {
  ensure(first >= 0 && count >= 0 && first + count <= size(), "a slice lies outside its tensor");
  // Views from a counting arena have no memory behind them.
  void* start = data == nullptr ? nullptr : static_cast<std::byte*>(data) + first * size_of(dtype);
  return {device, start, dtype, count, 1};
}

Tensor Tensor::slice_rows(int64_t first, int64_t count) const {
  return slice(first * cols, count * cols).reshape(count, cols);
}

Tensor Tensor::reshape(int64_t new_rows, int64_t new_cols) const {
  ensure(new_rows >= 0 && new_cols >= 0 && new_rows * new_cols <= size(), "a shape exceeds its tensor");
  return {device, data, dtype, new_rows, new_cols};
}

}  // namespace trainer
