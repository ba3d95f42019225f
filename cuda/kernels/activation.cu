// The activations. Where models have a bias before one, its backward pass sums that gradient too, which saves
// a pass over memory.
#include "core/activation.h"
#include "cuda/kernels/column_sums.cuh"
#include "cuda/kernels/fast_math.cuh"
#include "cuda/kernels/fp8_cast.cuh"
#include "cuda/kernels/operations.h"
#include "cuda/kernels/submatrix.cuh"

namespace trainer::cuda {
namespace {

constexpr int kPacksPerThread = 2;

template <Activation kKind, typename T, int N>
__device__ Pack<T, N> activated(const Pack<T, N>& input) {
  return make_pack<T, N>([&](int i) { return activate<kKind, FastMath>(input[i]); });
}

template <Activation kKind, typename T, int N>
__device__ Pack<T, N> times_slope(const Pack<T, N>& input, const Pack<T, N>& grad) {
  return make_pack<T, N>([&](int i) { return grad[i] * activation_slope<kKind, FastMath>(input[i]); });
}

// Given the output's gradient in place of the values, this is the values' gradient.
template <Activation kKind, typename T, int N>
__device__ Pack<T, N> gated(const Pack<T, N>& gate, const Pack<T, N>& value) {
  return make_pack<T, N>([&](int i) { return activate<kKind, FastMath>(gate[i]) * value[i]; });
}

template <Activation kKind, typename T, int N>
__device__ Pack<T, N> gate_gradient(const Pack<T, N>& gate, const Pack<T, N>& value, const Pack<T, N>& grad) {
  return make_pack<T, N>(
      [&](int i) { return grad[i] * value[i] * activation_slope<kKind, FastMath>(gate[i]); });
}

// These four kernels take optional outputs and maxima, as the first pass of cuda/kernels/fp8_cast.cuh.
template <Activation kKind, typename T, int N>
__global__ void activation_kernel(const T* input, T* output, int64_t count, int32_t* maxima) {
  constexpr int64_t kStride = int64_t{kBlockThreads} * N;
  const int64_t first = block_index() * kStride * kPacksPerThread + int64_t{thread_x()} * N;
  Pack<T, N> packs[kPacksPerThread] = {};
#pragma unroll
  for (int p = 0; p < kPacksPerThread; ++p) {
    if (first + p * kStride < count) packs[p] = load_pack<N>(input + first + p * kStride);
  }
  LargestMagnitude largest;
#pragma unroll
  for (int p = 0; p < kPacksPerThread; ++p) {
    if (first + p * kStride >= count) break;
    largest.write(output, first + p * kStride, activated<kKind>(packs[p]));
  }
  largest.publish(maxima);
}

template <Activation kKind, typename T, int N>
__global__ void __launch_bounds__(kBlockThreads, ColumnStrips<N>::kResidentBlocks)
    activation_backward_kernel(const T* input, const T* output_grad, T* input_grad, ColumnStrips<N> strips,
                               int32_t* maxima) {
  struct Operands {
    Pack<T, N> input;
    Pack<T, N> grad;
  };
  LargestMagnitude largest;
  strips.template sum<2>(
      [&](int64_t at) { return Operands{load_pack<N>(input + at), load_pack<N>(output_grad + at)}; },
      [&](int64_t at, const Operands& operands) {
        const Pack<T, N> result = times_slope<kKind>(operands.input, operands.grad);
        largest.write(input_grad, at, result);
        return result;
      });
  largest.publish(maxima);
}

template <Activation kKind, typename T, int N>
__global__ void gate_kernel(Columns<T> gates, Columns<T> values, Columns<T> output, ThreadPerPack<N> threads,
                            int32_t* maxima) {
  LargestMagnitude largest;
  if (!threads.is_idle()) {
    const Cell cell = threads.cell();
    largest.write(output, cell, gated<kKind>(load_pack<N>(gates[cell]), load_pack<N>(values[cell])));
  }
  largest.publish(maxima);
}

template <Activation kKind, typename T, int N>
__global__ void gate_backward_kernel(Columns<T> gates, Columns<T> values, Columns<T> output_grad,
                                     Columns<T> gate_grads, Columns<T> value_grads, ThreadPerPack<N> threads,
                                     int32_t* maxima) {
  LargestMagnitude largest;
  if (!threads.is_idle()) {
    const Cell cell = threads.cell();
    const Pack<T, N> gate = load_pack<N>(gates[cell]);
    const Pack<T, N> value = load_pack<N>(values[cell]);
    const Pack<T, N> grad = load_pack<N>(output_grad[cell]);
    const Pack<T, N> by_value = gated<kKind>(gate, grad);
    largest.write(gate_grads, cell, gate_gradient<kKind>(gate, value, grad));
    largest.write(value_grads, cell, by_value);
  }
  largest.publish(maxima);
}

// These two are the sources of the second pass. With gates, the values lie half a row of `input` further on.
template <Activation kKind>
struct ActivationValues {
  static constexpr int kParts = 1;

  __device__ CastValues<kParts> operator()(const Cell& cell) const {
    const auto first = load_pack<kCastValues>(input[cell]);
    if constexpr (is_gated(kKind)) {
      return {{gated<kKind>(first, load_pack<kCastValues>(input[cell] + input.stride / 2))}};
    } else {
      return {{activated<kKind>(first)}};
    }
  }

  Columns<BFloat16> input;
};

template <Activation kKind>
struct ActivationGradients {
  static constexpr int kParts = is_gated(kKind) ? 2 : 1;

  __device__ CastValues<kParts> operator()(const Cell& cell) const {
    const auto first = load_pack<kCastValues>(input[cell]);
    const auto grad = load_pack<kCastValues>(output_grad[cell]);
    if constexpr (is_gated(kKind)) {
      const auto value = load_pack<kCastValues>(input[cell] + input.stride / 2);
      return {{gate_gradient<kKind>(first, value, grad), gated<kKind>(first, grad)}};
    } else {
      return {{times_slope<kKind>(first, grad)}};
    }
  }

  Columns<BFloat16> input;
  Columns<BFloat16> output_grad;
};

// Calls `body.operator()<kind>()`, where `kind` must be one of `kKinds`.
template <Activation... kKinds, typename Body>
void with_kind_among(Activation kind, Body body) {
  ensure(((kind == kKinds) || ...), "a kernel was given the wrong kind of activation");
  ((kind == kKinds ? body.template operator()<kKinds>() : void()), ...);
}

template <typename Body>
void with_plain_kind(Activation kind, Body body) {
  with_kind_among<Activation::kGelu, Activation::kGeluErf, Activation::kReluSquared>(kind, body);
}

template <typename Body>
void with_gated_kind(Activation kind, Body body) {
  with_kind_among<Activation::kSwiGlu, Activation::kGeGlu, Activation::kSigmoidGlu>(kind, body);
}

template <typename Body>
void with_any_kind(Activation kind, Body body) {
  is_gated(kind) ? with_gated_kind(kind, body) : with_plain_kind(kind, body);
}

void launch_activation(const Queue& queue, Activation kind, const Tensor& input, const Tensor& output,
                       int32_t* maxima) {
  with_plain_kind(kind, [&]<Activation kKind>() {
    with_pack(input.size(), {input, output}, [&]<typename T, int N>() {
      launch(queue, "apply an activation", thread_per_item(ceil_div(input.size() / N, kPacksPerThread)),
             activation_kernel<kKind, T, N>, input.as<T>(), output.as<T>(), input.size(), maxima);
    });
  });
}

void launch_activation_backward(const Queue& queue, Activation kind, const Tensor& input,
                                const Tensor& output_grad, const Tensor& input_grad, const Tensor& bias_grad,
                                int32_t* maxima) {
  with_plain_kind(kind, [&]<Activation kKind>() {
    with_pack(output_grad.cols, {input, output_grad, input_grad}, [&]<typename T, int N>() {
      const ColumnStrips<N> strips(queue, output_grad);
      launch(queue, "differentiate an activation", strips.grid(), activation_backward_kernel<kKind, T, N>,
             input.as<T>(), output_grad.as<T>(), input_grad.as<T>(), strips, maxima);
      add_partial_sums(queue, strips.partials, strips.partial_rows, bias_grad);
    });
  });
}

void launch_gate(const Queue& queue, const Gating& args, const Tensor& output, int32_t* maxima) {
  with_gated_kind(args.kind, [&]<Activation kKind>() {
    with_pack_of_columns({args.gates, args.values, output}, {}, [&]<typename T, int N>() {
      const ThreadPerPack<N> threads(args.gates);
      launch(queue, "apply a gate", threads.grid(), gate_kernel<kKind, T, N>, args.gates, args.values,
             Submatrix(output), threads, maxima);
    });
  });
}

void launch_gate_backward(const Queue& queue, const Gating& args, const Tensor& output_grad,
                          const Gating& grads, int32_t* maxima) {
  with_gated_kind(args.kind, [&]<Activation kKind>() {
    with_pack_of_columns(
        {args.gates, args.values, output_grad, grads.gates, grads.values}, {}, [&]<typename T, int N>() {
          const ThreadPerPack<N> threads(output_grad);
          launch(queue, "differentiate a gate", threads.grid(), gate_backward_kernel<kKind, T, N>, args.gates,
                 args.values, Submatrix(output_grad), grads.gates, grads.values, threads, maxima);
        });
  });
}

}  // namespace

void activation_forward(const Queue& queue, Activation kind, const Tensor& input, const Tensor& output) {
  launch_activation(queue, kind, input, output, nullptr);
}

void activation_backward(const Queue& queue, Activation kind, const Tensor& input, const Tensor& output_grad,
                         const Tensor& input_grad, const Tensor& bias_grad) {
  launch_activation_backward(queue, kind, input, output_grad, input_grad, bias_grad, nullptr);
}

void gate_forward(const Queue& queue, const Gating& args, const Tensor& output) {
  launch_gate(queue, args, output, nullptr);
}

void gate_backward(const Queue& queue, const Gating& args, const Tensor& output_grad,
                   const Submatrix& gate_grad, const Submatrix& value_grad) {
  launch_gate_backward(queue, args, output_grad, {args.kind, gate_grad, value_grad}, nullptr);
}

void fp8_activation_forward(const Queue& queue, Activation kind, const Tensor& input, const Tensor& output,
                            const Fp8Codes& rounded) {
  int32_t* maxima = cleared_maxima(queue);
  if (is_gated(kind)) {
    launch_gate(queue, halves_of(kind, input), unless_replaced(output, rounded), maxima);
  } else {
    launch_activation(queue, kind, input, unless_replaced(output, rounded), maxima);
  }
  if (!rounded.replaces_values) return round_stored(queue, output, maxima, rounded);
  with_any_kind(kind, [&]<Activation kKind>() {
    round_to_fp8(queue, ActivationValues<kKind>{Submatrix(input)}, {input}, output, maxima, rounded);
  });
}

void fp8_activation_backward(const Queue& queue, Activation kind, const Tensor& input,
                             const Tensor& output_grad, const Tensor& input_grad, const Tensor& bias_grad,
                             const Fp8Codes& rounded) {
  const Tensor written = unless_replaced(input_grad, rounded);
  int32_t* maxima = cleared_maxima(queue);
  if (is_gated(kind)) {
    ensure(bias_grad.empty() || !written.empty(), "a gate's bias gradient needs the values");
    launch_gate_backward(queue, halves_of(kind, input), output_grad, halves_of(kind, written), maxima);
    if (!bias_grad.empty()) bias_backward(queue, written, bias_grad);
  } else {
    launch_activation_backward(queue, kind, input, output_grad, written, bias_grad, maxima);
  }
  if (!rounded.replaces_values) return round_stored(queue, input_grad, maxima, rounded);
  with_any_kind(kind, [&]<Activation kKind>() {
    round_to_fp8(queue, ActivationGradients<kKind>{Submatrix(input), Submatrix(output_grad)},
                 {input, output_grad}, input_grad, maxima, rounded);
  });
}

}  // namespace trainer::cuda
