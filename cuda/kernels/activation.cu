// The activations. Where models have a bias before one, its backward pass sums that gradient too, which saves
// a pass over memory.
#include "core/activation.h"
#include "cuda/kernels/column_sums.cuh"
#include "cuda/kernels/fast_math.cuh"
#include "cuda/kernels/operations.h"

namespace trainer::cuda {
namespace {

constexpr int kPacksPerThread = 2;

template <Activation kKind, typename T, int N>
__global__ void activation_kernel(const T* input, T* output, int64_t count) {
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
               make_pack<T, N>([&](int i) { return activate<kKind, FastMath>(packs[p][i]); }));
  }
}

template <Activation kKind, typename T, int N>
__global__ void __launch_bounds__(kBlockThreads, ColumnStrips<N>::kResidentBlocks)
    activation_backward_kernel(const T* input, const T* output_grad, T* input_grad, ColumnStrips<N> strips) {
  struct Operands {
    Pack<T, N> input;
    Pack<T, N> grad;
  };
  strips.template sum<2>(
      [&](int64_t at) { return Operands{load_pack<N>(input + at), load_pack<N>(output_grad + at)}; },
      [&](int64_t at, const Operands& operands) {
        const Pack<T, N> result = make_pack<T, N>(
            [&](int i) { return operands.grad[i] * activation_slope<kKind, FastMath>(operands.input[i]); });
        store_pack(input_grad + at, result);
        return result;
      });
}

// SwiGLU takes a thread for each pack of its [N, width] output.
struct GatedPlaces {
  GatedPlaces(const Tensor& output, int pack)
      : width(output.cols), count(output.size()), row_packs(static_cast<uint32_t>(width / pack)) {
    ensure(count / pack <= UINT32_MAX, "an activation is too large");
  }

  // Where this thread's gates lie in the input. A 64-bit division would cost more than the activation.
  __device__ int64_t gates(int64_t at) const {
    return at + static_cast<uint32_t>(item_index()) / row_packs * width;
  }

  int64_t width;
  int64_t count;
  uint32_t row_packs;
};

template <typename T, int N>
__global__ void swiglu_kernel(const T* input, T* output, GatedPlaces places) {
  const int64_t at = item_index() * N;
  if (at >= places.count) return;
  const Pack<T, N> gate = load_pack<N>(input + places.gates(at));
  const Pack<T, N> up = load_pack<N>(input + places.gates(at) + places.width);
  store_pack(output + at, make_pack<T, N>([&](int i) { return silu<FastMath>(gate[i]) * up[i]; }));
}

template <typename T, int N>
__global__ void swiglu_backward_kernel(const T* input, const T* output_grad, T* input_grad,
                                       GatedPlaces places) {
  const int64_t at = item_index() * N;
  if (at >= places.count) return;
  const int64_t gates = places.gates(at);
  const Pack<T, N> gate = load_pack<N>(input + gates);
  const Pack<T, N> up = load_pack<N>(input + gates + places.width);
  const Pack<T, N> grad = load_pack<N>(output_grad + at);
  const auto gate_grad =
      make_pack<T, N>([&](int i) { return grad[i] * up[i] * silu_slope<FastMath>(gate[i]); });
  const auto up_grad = make_pack<T, N>([&](int i) { return grad[i] * silu<FastMath>(gate[i]); });
  store_pack(input_grad + gates, gate_grad);
  store_pack(input_grad + gates + places.width, up_grad);
}

}  // namespace

void activation_forward(const Queue& queue, Activation kind, const Tensor& input, const Tensor& output) {
  const bool gated = kind == Activation::kSwiGlu;
  with_pack(gated ? output.cols : output.size(), {input, output}, [&]<typename T, int N>() {
    if (gated) {
      launch(queue, "apply SwiGLU", thread_per_item(output.size() / N), swiglu_kernel<T, N>, input.as<T>(),
             output.as<T>(), GatedPlaces(output, N));
      return;
    }
    launch(queue, "apply an activation", thread_per_item(ceil_div(input.size() / N, kPacksPerThread)),
           kind == Activation::kGelu ? activation_kernel<Activation::kGelu, T, N>
                                     : activation_kernel<Activation::kReluSquared, T, N>,
           input.as<T>(), output.as<T>(), input.size());
  });
}

void activation_backward(const Queue& queue, Activation kind, const Tensor& input, const Tensor& output_grad,
                         const Tensor& input_grad, const Tensor& bias_grad) {
  with_pack(output_grad.cols, {input, output_grad, input_grad}, [&]<typename T, int N>() {
    if (kind == Activation::kSwiGlu) {
      launch(queue, "differentiate SwiGLU", thread_per_item(output_grad.size() / N),
             swiglu_backward_kernel<T, N>, input.as<T>(), output_grad.as<T>(), input_grad.as<T>(),
             GatedPlaces(output_grad, N));
      if (!bias_grad.empty()) bias_backward(queue, input_grad, bias_grad);
      return;
    }
    const ColumnStrips<N> strips(queue, input_grad);
    launch(queue, "differentiate an activation", strips.grid(),
           kind == Activation::kGelu ? activation_backward_kernel<Activation::kGelu, T, N>
                                     : activation_backward_kernel<Activation::kReluSquared, T, N>,
           input.as<T>(), output_grad.as<T>(), input_grad.as<T>(), strips);
    add_partial_sums(queue, strips.partials, strips.partial_rows, bias_grad);
  });
}

}  // namespace trainer::cuda
