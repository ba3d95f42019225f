// Layer norm and RMSNorm, fused with the residual addition before it.
#include "cuda/kernels/dropout.cuh"
#include "cuda/kernels/fp8_cast.cuh"
#include "cuda/kernels/norm_row.cuh"
#include "cuda/kernels/operations.h"
#include "cuda/kernels/reduce.cuh"

namespace trainer::cuda {
namespace {

constexpr int kMinBlockThreads = 128;

template <typename T>
struct NormOperands {
  const T* input;
  const T* branch;
  RowDropout dropout;
  const T* weight;
  const T* bias;
  float epsilon;
  T* sum;
  T* output;
  float* stats;
  int64_t rows;
  bool centered;
  float gain_offset;
  int32_t* maxima;

  template <int N>
  __device__ Pack<T, N> normalize(const Pack<T, N>& pack, int64_t column, float mean, float scale) const {
    const Pack<T, N> gain = load_pack<N>(weight + column);
    const Pack<T, N> shift = bias != nullptr ? load_pack<N>(bias + column) : Pack<T, N>{};
    return make_pack<T, N>(
        [&](int i) { return (pack[i] - mean) * scale * (gain[i] + gain_offset) + shift[i]; });
  }
};

// This is the source for the rounding to FP8. It uses the sum and the statistics that the kernel left.
struct NormValues {
  static constexpr int kParts = 1;

  __device__ CastValues<kParts> operator()(const Cell& cell) const {
    const BFloat16* row = (args.branch != nullptr ? args.sum : args.input) + cell.row * width;
    return {{args.normalize(load_pack<kCastValues>(row + cell.column), cell.column,
                            load(args.stats + 2 * cell.row), load(args.stats + 2 * cell.row + 1))}};
  }

  NormOperands<BFloat16> args;
  int64_t width;
};

// `kMayDrop` is a template parameter because a dropout mask takes registers, which leaves fewer rows in
// flight. The usual case, without dropout, should not pay for that.
template <typename T, int N, bool kMayDrop>
__global__ void __launch_bounds__(kBlockThreads, kMayDrop ? 2 : 4)
    norm_forward_kernel(NormOperands<T> args, NormRow<N> layout) {
  // Rows past the end have no columns, but their threads still meet the barriers.
  const int64_t row = row_index();
  const int64_t offset = row * layout.width;
  const int width = row < args.rows ? layout.width : 0;
  const bool has_branch = args.branch != nullptr;
  Pack<T, N> values[kRowPacks] = {};

  float total = 0;
#pragma unroll 1
  for (int start = 0; start < width; start += layout.span) {
    Pack<T, N> branch[kRowPacks] = {};
    layout.for_each_pack(start, [&](int slot, int column) {
      values[slot] = load_pack<N>(args.input + offset + column);
      if (has_branch) branch[slot] = load_pack<N>(args.branch + offset + column);
    });
    layout.for_each_pack(start, [&](int slot, int column) {
      if (has_branch) {
        Floats<N> sum = kMayDrop ? args.dropout.apply(branch[slot], row, column) : widen(branch[slot]);
        values[slot] = narrow<T>(sum += values[slot]);
        store_pack(args.sum + offset + column, values[slot]);
      }
#pragma unroll
      for (int i = 0; i < N; ++i) total += values[slot][i];
    });
  }
  const float mean = args.centered ? reduce_x(total, Sum{}) / static_cast<float>(layout.width) : 0.0F;

  const auto revisit = [&](auto body) {
#pragma unroll 1
    for (int start = 0; start < width; start += layout.span) {
      if (!layout.stays_in_registers()) {
        const T* source = (has_branch ? args.sum : args.input) + offset;
        layout.for_each_pack(start,
                             [&](int slot, int column) { values[slot] = load_pack<N>(source + column); });
      }
      layout.for_each_pack(start, [&](int slot, int column) { body(values[slot], column); });
    }
  };

  float squares = 0;
  revisit([&](const Pack<T, N>& pack, int /*column*/) {
#pragma unroll
    for (int i = 0; i < N; ++i) squares += (pack[i] - mean) * (pack[i] - mean);
  });
  const float scale =
      1.0F / sqrtf(reduce_x(squares, Sum{}) / static_cast<float>(layout.width) + args.epsilon);

  LargestMagnitude largest;
  revisit([&](const Pack<T, N>& pack, int column) {
    largest.write(args.output, offset + column, args.normalize(pack, column, mean, scale));
  });
  largest.publish(args.maxima);
  if (row < args.rows && thread_x() == 0) {
    store(args.stats + 2 * row, mean);
    store(args.stats + 2 * row + 1, scale);
  }
}

template <typename T>
NormOperands<T> operands_of(const NormForward& args, int32_t* maxima) {
  return {args.input.as<T>(),
          args.branch.as<T>(),
          RowDropout(args.dropout, args.input),
          args.weight.as<T>(),
          args.bias.as<T>(),
          args.epsilon,
          args.sum.as<T>(),
          args.output.as<T>(),
          args.stats.as<float>(),
          args.input.rows,
          args.kind == NormKind::kLayer,
          args.gain_offset,
          maxima};
}

// The output and the maxima are optional.
void launch_norm(const Queue& queue, const NormForward& args, int32_t* maxima) {
  const Tensor& input = args.input;
  with_pack(input.cols, {input, args.branch, args.weight, args.bias, args.sum, args.output},
            [&]<typename T, int N>() {
              const NormRow<N> layout(input.cols, kBlockThreads);
              const int block_rows = std::max(1, kMinBlockThreads / layout.threads);
              launch(queue, "apply a norm",
                     {ceil_div(input.rows, block_rows), layout.threads, block_rows, kReduceBytes},
                     args.dropout.mask.active() ? norm_forward_kernel<T, N, true>
                                                : norm_forward_kernel<T, N, false>,
                     operands_of<T>(args, maxima), layout);
            });
}

}  // namespace

void norm_forward(const Queue& queue, const NormForward& args) { launch_norm(queue, args, nullptr); }

void fp8_norm_forward(const Queue& queue, const NormForward& args, const Fp8Codes& rounded) {
  int32_t* maxima = cleared_maxima(queue);
  NormForward first = args;
  first.output = unless_replaced(args.output, rounded);
  launch_norm(queue, first, maxima);
  if (!rounded.replaces_values) return round_stored(queue, args.output, maxima, rounded);
  round_to_fp8(queue, NormValues{operands_of<BFloat16>(args, nullptr), args.input.cols},
               {args.input, args.sum, args.weight, args.bias}, args.output, maxima, rounded);
}

}  // namespace trainer::cuda
