// Shows part of a tensor of any precision as fp32, so that each kernel is written once, for fp32.
#pragma once

#include <algorithm>

#include "core/arena.h"
#include "core/kernels.h"

namespace trainer::cpu {

// A rectangle of a tensor.
struct Block {
  int64_t row = 0;
  int64_t col = 0;
  int64_t rows = 0;
  int64_t cols = 0;

  Block transposed() const { return {col, row, cols, rows}; }
};

// fp32 rows that lie `stride` elements apart.
struct Matrix {
  float* data = nullptr;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t stride = 0;

  float* row(int64_t index) const { return data + index * stride; }
};

// An fp32 tensor is used where it lies. A 16-bit one is widened into scratch memory and rounded back.
// A tensor that was left out gives null data.
class Window {
 public:
  // No block may have more than `capacity` elements. A block's columns count from the submatrix's first.
  Window(const Submatrix& matrix, Arena& scratch, int64_t capacity);

  // Moves the window to `block`, for writing: the values are undefined.
  Matrix open(const Block& block) {
    block_ = block;
    block_.col += first_column_;
    if (!buffer_.empty()) return staged();
    if (tensor_.empty()) return {};
    return {tensor_.as<float>() + block.row * tensor_.cols + block_.col, block.rows, block.cols,
            tensor_.cols};
  }

  // Moves the window to `block`, with the tensor's values.
  Matrix read(const Block& block) {
    const Matrix matrix = open(block);
    if (!buffer_.empty()) load();
    return matrix;
  }

  // Makes sure that the tensor holds what the window does.
  void commit() const {
    if (!buffer_.empty()) store();
  }

 private:
  Matrix staged() const {
    ensure(block_.rows * block_.cols <= buffer_.size(), "a block is larger than its window");
    return {static_cast<float*>(buffer_.data), block_.rows, block_.cols, block_.cols};
  }
  Submatrix stored() const;
  void load() const;
  void store() const;

  Tensor tensor_;
  int64_t first_column_;
  Tensor buffer_;  // fp32; empty if the tensor is used where it lies
  Block block_;
};

// Scratch bytes for `count` windows or fp32 buffers of `capacity` elements.
constexpr int64_t buffer_bytes(int64_t count, int64_t capacity) {
  return count * round_up(capacity * size_of(DType::kF32), Arena::kAlignment);
}

inline constexpr int64_t kFloatsPerLine = 16;  // The floats in a cache line.

// A row that no limit bounds is taken in segments of this many elements, which stay in the first-level cache.
inline constexpr int64_t kSegment = 2048;

// Returns enough scratch bytes for an operation that works on a row or a segment at a time.
inline int64_t row_scratch_bytes(const KernelLimits& limits) {
  constexpr int64_t kMostWindows = 6;
  return buffer_bytes(kMostWindows, std::max(limits.max_width, kSegment));
}

// Calls `body` with each one-row piece of `block`, in order.
template <typename Body>
void for_each_segment(const Block& block, const Body& body) {
  const int64_t end = block.col + block.cols;
  for (int64_t row = block.row; row < block.row + block.rows; ++row) {
    for (int64_t col = block.col; col < end; col += kSegment) {
      body(Block{row, col, 1, std::min(kSegment, end - col)});
    }
  }
}

// A vector as a matrix of one row.
inline Tensor as_row(const Tensor& vector) { return vector.reshape(1, vector.size()); }

// A whole vector as fp32, or null if it was left out.
inline const float* read_vector(const Tensor& vector, Arena& scratch) {
  return Window(as_row(vector), scratch, vector.size()).read({0, 0, 1, vector.size()}).data;
}

// Returns a norm's weight plus `offset` as fp32, or null if it was left out.
const float* read_gain(const Tensor& weight, float offset, Arena& scratch);

}  // namespace trainer::cpu
