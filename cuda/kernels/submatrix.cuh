// How kernels reach some columns of a matrix, a pack at a time.
#pragma once

#include <numeric>

#include "core/kernels.h"
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/pack.cuh"

namespace trainer::cuda {

struct Cell {
  int64_t row;
  int64_t column;
};

template <typename T>
struct Columns {
  // The constructor is implicit, so that a submatrix can be passed to `launch` as it is.
  Columns(const Submatrix& matrix) : data(static_cast<T*>(matrix.data())), stride(matrix.whole.cols) {}

  __device__ T* operator[](const Cell& cell) const { return data + cell.row * stride + cell.column; }

  T* data;
  int64_t stride;
};

// Gives each pack of a matrix a thread.
template <int N>
class ThreadPerPack {
 public:
  explicit ThreadPerPack(const Submatrix& matrix)
      : packs_(matrix.size() / N), row_packs_(static_cast<uint32_t>(matrix.cols / N)) {
    ensure(packs_ <= UINT32_MAX, "an activation is too large");
  }

  Grid grid() const { return thread_per_item(packs_); }
  __device__ bool is_idle() const { return item_index() >= packs_; }
  // A 64-bit division would cost more than most of the kernels that use this.
  __device__ Cell cell() const {
    const auto index = static_cast<uint32_t>(item_index());
    return {index / row_packs_, int64_t{index % row_packs_} * N};
  }

 private:
  int64_t packs_;
  uint32_t row_packs_;
};

// Calls `body.operator()<T, N>()` with the longest pack that suits all the matrices and the vector. All but
// the first are optional.
template <typename Body>
void with_pack_of_columns(std::initializer_list<Submatrix> matrices, const Tensor& vector, Body body) {
  int64_t width = 0;
  for (const Submatrix& matrix : matrices) {
    if (matrix.whole.empty()) continue;
    width = std::gcd(std::gcd(width, matrix.cols), std::gcd(matrix.first_column, matrix.whole.cols));
    if (!is_vector_aligned(matrix.whole)) width = 1;
  }
  with_pack(width, {matrices.begin()->whole, vector}, body);
}

}  // namespace trainer::cuda
