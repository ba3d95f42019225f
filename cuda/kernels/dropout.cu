// Dropout, with an optional bias before it and an optional residual after it.
#include "cuda/kernels/dropout.cuh"
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/operations.h"

namespace trainer::cuda {
namespace {

template <typename T, int N>
__global__ void dropout_kernel(const T* input, const T* bias, RowDropout dropout, const T* residual,
                               T* output, int64_t rows, int64_t width) {
  const int64_t row = row_index();
  if (row >= rows) return;
  for (int64_t column = int64_t{thread_x()} * N; column < width; column += int64_t{kWarpSize} * N) {
    const int64_t at = row * width + column;
    const Pack<T, N> added = residual != nullptr ? load_pack<N>(residual + at) : Pack<T, N>{};
    Floats<N> values = widen(load_pack<N>(input + at));
    if (bias != nullptr) values += load_pack<N>(bias + column);
    values = dropout.apply(values, row, column);
    store_pack(output + at, narrow<T>(values += added));
  }
}

}  // namespace

void add_bias_and_residual(const Queue& queue, const Tensor& input, const Tensor& bias,
                           const Dropout& dropout, const Tensor& residual, const Tensor& output) {
  with_pack(input.cols, {input, bias, residual, output}, [&]<typename T, int N>() {
    launch(queue, "apply dropout", warp_per_row(input.rows), dropout_kernel<T, N>, input.as<T>(),
           bias.as<T>(), RowDropout(dropout, input), residual.as<T>(), output.as<T>(), input.rows,
           input.cols);
  });
}

}  // namespace trainer::cuda
