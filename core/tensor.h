// A view of a contiguous row-major matrix in some device's memory. It owns nothing.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/dtype.h"
#include "core/error.h"

namespace trainer {

class Device;

// A vector is one column. A default-constructed view stands for an argument that is left out.
struct Tensor {
  Device* device = nullptr;  // Null for host memory, pinned or not.
  void* data = nullptr;
  DType dtype = DType::kU8;
  int64_t rows = 0;
  int64_t cols = 1;

  int64_t size() const { return rows * cols; }
  int64_t bytes() const { return size() * size_of(dtype); }
  bool empty() const { return size() == 0; }

  // The typed address; null if the view is empty.
  template <typename T>
  T* as() const {
    if (empty()) return nullptr;
    ensure(dtype == dtype_of<std::remove_const_t<T>>(), "a tensor was read as another type");
    return static_cast<T*>(data);
  }

  Tensor slice_rows(int64_t first, int64_t count) const;
  // Elements [first, first + count) as a vector.
  Tensor slice(int64_t first, int64_t count) const;
  // The leading elements as a matrix.
  Tensor reshape(int64_t new_rows, int64_t new_cols) const;
  // The same memory as a vector of bytes.
  Tensor as_bytes() const { return {device, data, DType::kU8, bytes(), 1}; }
};

// A vector view of host memory; records appear as bytes.
template <typename T>
Tensor host_tensor(T* data, int64_t count) {
  using Plain = std::remove_const_t<T>;
  constexpr DType kType = dtype_of<Plain>();
  return {nullptr, const_cast<Plain*>(data), kType, count * int64_t{sizeof(T)} / size_of(kType), 1};
}

}  // namespace trainer
