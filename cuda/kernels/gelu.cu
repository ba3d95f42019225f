// GELU. Its backward pass also sums the gradient of the bias before it, which saves a pass over memory.
#include "core/activation.h"
#include "cuda/kernels/column_sums.cuh"
#include "cuda/kernels/operations.h"
#include "cuda/kernels/reduce.cuh"

namespace trainer::cuda {
namespace {

struct FastMath {
  using Value = float;
  __device__ static float constant(float value) { return value; }
  __device__ static float sigmoid(float value) { return fast_reciprocal(1.0F + fast_exp(-value)); }
};

constexpr int kPacksPerThread = 2;

template <typename T, int N>
__global__ void gelu_forward_kernel(const T* input, T* output, int64_t count) {
  constexpr int64_t kStride = int64_t{kBlockThreads} * N;
  const int64_t first = block_index() * kStride * kPacksPerThread + int64_t{thread_x()} * N;
  Pack<T, N> packs[kPacksPerThread] = {};
#pragma unroll
  for (int p = 0; p < kPacksPerThread; ++p) {
    if (first + p * kStride < count) packs[p] = load_pack<N>(input + first + p * kStride);
  }
#pragma unroll
  for (int p = 0; p < kPacksPerThread; ++p) {
    if (first + p * kStride >= count) return;
    store_pack(output + first + p * kStride,
               make_pack<T, N>([&](int i) { return gelu<FastMath>(packs[p][i]); }));
  }
}

template <typename T, int N>
__global__ void __launch_bounds__(kBlockThreads, ColumnStrips<N>::kResidentBlocks)
    gelu_backward_kernel(const T* input, T* grad, ColumnStrips<N> strips) {
  struct Operands {
    Pack<T, N> input;
    Pack<T, N> grad;
  };
  strips.template sum<2>(
      [&](int64_t at) { return Operands{load_pack<N>(input + at), load_pack<N>(grad + at)}; },
      [&](int64_t at, const Operands& operands) {
        const Pack<T, N> result = make_pack<T, N>(
            [&](int i) { return operands.grad[i] * gelu_slope<FastMath>(operands.input[i]); });
        store_pack(grad + at, result);
        return result;
      });
}

}  // namespace

void gelu_forward(const Queue& queue, const Tensor& input, const Tensor& output) {
  with_pack(input.size(), {input, output}, [&]<typename T, int N>() {
    launch(queue, "apply GELU", thread_per_item(ceil_div(input.size() / N, kPacksPerThread)),
           gelu_forward_kernel<T, N>, input.as<T>(), output.as<T>(), input.size());
  });
}

void gelu_backward(const Queue& queue, const Tensor& input, const Tensor& grad, const Tensor& bias_grad) {
  with_pack(grad.cols, {input, grad}, [&]<typename T, int N>() {
    const ColumnStrips<N> strips(queue, grad);
    launch(queue, "differentiate GELU", strips.grid(), gelu_backward_kernel<T, N>, input.as<T>(),
           grad.as<T>(), strips);
    add_partial_sums(queue, strips.partials, strips.partial_rows, bias_grad);
  });
}

}  // namespace trainer::cuda
