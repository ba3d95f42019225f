// A bias and its gradient, and the second stage of every column sum.
#include "cuda/kernels/column_sums.cuh"
#include "cuda/kernels/operations.h"

namespace trainer::cuda {
namespace {

// A block's columns fill one 32-byte sector, since narrow blocks spread even a short row over the whole GPU.
constexpr int kPartialColumns = 8;
constexpr int kPartialRows = kBlockThreads / kPartialColumns;

__global__ void add_partial_sums_kernel(const float* partials, int64_t rows, int64_t width, float* totals) {
  const int64_t column = item_index();
  float sum = 0;
  if (column < width) {
#pragma unroll 4
    for (int64_t row = thread_y(); row < rows; row += kPartialRows)
      sum += load(partials + row * width + column);
  }
  auto* shared = static_cast<float*>(shared_memory());
  store(shared + (thread_y() * kPartialColumns + thread_x()), sum);
  sum_over_y(shared, kPartialColumns, [&](int /*offset*/, float total) {
    if (column < width) store(totals + column, load(totals + column) + total);
  });
}

template <typename T, int N>
__global__ void __launch_bounds__(kBlockThreads, ColumnStrips<N>::kResidentBlocks)
    bias_backward_kernel(const T* output_grad, ColumnStrips<N> strips) {
  strips.template sum<4>([&](int64_t at) { return load_pack<N>(output_grad + at); },
                         [](int64_t /*at*/, const Pack<T, N>& grad) { return grad; });
}

template <typename T>
__global__ void add_bias_kernel(const float* matmul_output, const T* bias, const T* residual, T* output,
                                int64_t count, int64_t width) {
  const int64_t at = item_index();
  if (at >= count) return;
  Floats<1> sum = load_pack<1>(matmul_output + at);
  sum += load_pack<1>(bias + at % width);
  if (residual != nullptr) sum += load_pack<1>(residual + at);
  store_pack(output + at, narrow<T>(sum));
}

}  // namespace

int64_t column_sum_workspace_bytes(const Gpu& gpu, const KernelLimits& limits) {
  using Widest = ColumnStrips<kVectorBytes / sizeof(BFloat16)>;
  const int64_t one_wave = int64_t{gpu.multiprocessors} * Widest::kResidentBlocks * Widest::kStripWidth;
  return kFloatBytes * std::max(one_wave, limits.max_width);
}

void add_partial_sums(const Queue& queue, const float* partials, int64_t rows, const Tensor& totals) {
  const Grid grid{ceil_div(totals.size(), kPartialColumns), kPartialColumns, kPartialRows,
                  kFloatBytes * kBlockThreads};
  launch(queue, "add partial sums", grid, add_partial_sums_kernel, partials, rows, totals.size(),
         totals.as<float>());
}

void bias_backward(const Queue& queue, const Tensor& output_grad, const Tensor& bias_grad) {
  with_pack(output_grad.cols, {output_grad}, [&]<typename T, int N>() {
    const ColumnStrips<N> strips(queue, output_grad);
    launch(queue, "sum a bias gradient", strips.grid(), bias_backward_kernel<T, N>, output_grad.as<T>(),
           strips);
    add_partial_sums(queue, strips.partials, strips.partial_rows, bias_grad);
  });
}

void add_bias(const Queue& queue, const Tensor& matmul_output, const Tensor& bias, const Tensor& residual,
              const Tensor& output) {
  dispatch_precision(output.dtype, [&]<typename T>(T) {
    launch(queue, "add a bias", thread_per_item(output.size()), add_bias_kernel<T>, matmul_output.as<float>(),
           bias.as<T>(), residual.as<T>(), output.as<T>(), output.size(), output.cols);
  });
}

}  // namespace trainer::cuda
