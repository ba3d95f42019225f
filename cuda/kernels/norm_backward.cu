// A norm's gradients in one pass: a block stays on its multiprocessor and keeps column sums in registers.
#include "cuda/kernels/column_sums.cuh"
#include "cuda/kernels/norm_row.cuh"
#include "cuda/kernels/operations.h"
#include "cuda/kernels/reduce.cuh"

namespace trainer::cuda {
namespace {

// With one block on a multiprocessor, this leaves a thread the 168 registers that it needs.
constexpr int kMaxRowThreads = 384;

template <typename T>
struct NormGradOperands {
  const T* output_grad;
  const T* input;
  const float* stats;
  const T* weight;
  const T* residual_grad;
  T* input_grad;
  float* weight_partials;  // [blocks, C]
  float* bias_partials;    // [blocks, C]
  int64_t rows;
  bool centered;
  float gain_offset;
};

// Moves the block's sums for the span from `start` into its row of `partials`.
template <int N>
__device__ void flush(const NormRow<N>& layout, int start, Floats<N> (&sums)[kRowPacks], float* partials,
                      bool is_first) {
  float* shared = shared_after_reduce<float>();
  const int columns = std::min(layout.span, layout.width - start);
  layout.for_each_pack(start, [&](int slot, int column) {
    store_pack(shared + (thread_y() * columns + column - start), sums[slot]);
    sums[slot] = {};
  });
  float* row = partials + int64_t{block_index()} * layout.width + start;
  sum_over_y(shared, columns,
             [&](int column, float sum) { store(row + column, is_first ? sum : sum + load(row + column)); });
  __syncthreads();
}

template <typename T, int N>
__global__ void __launch_bounds__(kMaxRowThreads, 1)
    norm_backward_kernel(NormGradOperands<T> args, NormRow<N> layout) {
  Floats<N> weight_sums[kRowPacks] = {};
  Floats<N> bias_sums[kRowPacks] = {};
  const int64_t stride = int64_t{block_count()} * threads_y();
  const float inverse_width = 1.0F / static_cast<float>(layout.width);

  // All of a block's threads run the same number of iterations, so that they all reach the barriers.
  for (int64_t row = row_index(); row - thread_y() < args.rows; row += stride) {
    const int64_t offset = row * layout.width;
    const int width = row < args.rows ? layout.width : 0;
    const float mean = row < args.rows ? load(args.stats + 2 * row) : 0;
    const float scale = row < args.rows ? load(args.stats + 2 * row + 1) : 0;
    Pack<T, N> grad[kRowPacks] = {};
    Pack<T, N> input[kRowPacks] = {};
    Pack<T, N> residual[kRowPacks] = {};
    Pack<T, N> weight[kRowPacks] = {};
    const auto fetch = [&](int slot, int column) {
      grad[slot] = load_pack<N>(args.output_grad + offset + column);
      input[slot] = load_pack<N>(args.input + offset + column);
      if (args.residual_grad != nullptr) residual[slot] = load_pack<N>(args.residual_grad + offset + column);
      weight[slot] = load_pack<N>(args.weight + column);
    };

    float total = 0;
    float projection = 0;
#pragma unroll 1
    for (int start = 0; start < width; start += layout.span) {
      layout.for_each_pack(start, fetch);
      layout.for_each_pack(start, [&](int slot, int /*column*/) {
#pragma unroll
        for (int i = 0; i < N; ++i) {
          const float weighted = grad[slot][i] * (weight[slot][i] + args.gain_offset);
          total += weighted;
          projection += weighted * (input[slot][i] - mean);
        }
      });
    }
    const float mean_grad = args.centered ? reduce_x(total, Sum{}) * inverse_width : 0.0F;
    const float mean_projection = reduce_x(projection, Sum{}) * scale * inverse_width;

#pragma unroll 1
    for (int start = 0; start < width; start += layout.span) {
      if (!layout.stays_in_registers()) layout.for_each_pack(start, fetch);
      layout.for_each_pack(start, [&](int slot, int column) {
        store_pack(args.input_grad + offset + column, make_pack<T, N>([&](int i) {
                     const float normalized = (input[slot][i] - mean) * scale;
                     weight_sums[slot].words[i] += grad[slot][i] * normalized;
                     bias_sums[slot].words[i] += grad[slot][i];
                     return residual[slot][i] +
                            scale * (grad[slot][i] * (weight[slot][i] + args.gain_offset) - mean_grad -
                                     normalized * mean_projection);
                   }));
      });
      // A block this wide has one row, so all of its threads are here.
      if (!layout.stays_in_registers()) {
        flush(layout, start, weight_sums, args.weight_partials, row < stride);
        flush(layout, start, bias_sums, args.bias_partials, row < stride);
      }
    }
  }
  if (layout.stays_in_registers()) {
    flush(layout, 0, weight_sums, args.weight_partials, true);
    flush(layout, 0, bias_sums, args.bias_partials, true);
  }
}

}  // namespace

int64_t norm_workspace_bytes(const Gpu& gpu, const KernelLimits& limits) {
  return kFloatBytes * 2 * gpu.multiprocessors * limits.max_width;
}

void norm_backward(const Queue& queue, const NormBackward& args) {
  const Tensor& input = args.input;
  with_pack(
      input.cols, {input, args.output_grad, args.weight, args.residual_grad, args.input_grad},
      [&]<typename T, int N>() {
        const NormRow<N> layout(input.cols, kMaxRowThreads);
        const int block_rows = kMaxRowThreads / layout.threads;
        const int64_t blocks = std::min<int64_t>(ceil_div(input.rows, block_rows), queue.gpu.multiprocessors);
        auto* weight_partials = queue.scratch<float>(2 * blocks * input.cols);
        float* bias_partials = weight_partials + blocks * input.cols;
        launch(queue, "differentiate a norm",
               {blocks, layout.threads, block_rows, kReduceBytes + kFloatBytes * block_rows * layout.span},
               norm_backward_kernel<T, N>,
               {args.output_grad.as<T>(), input.as<T>(), args.stats.as<float>(), args.weight.as<T>(),
                args.residual_grad.as<T>(), args.input_grad.as<T>(), weight_partials, bias_partials,
                input.rows, args.kind == NormKind::kLayer, args.gain_offset},
               layout);
        add_partial_sums(queue, weight_partials, blocks, args.weight_grad);
        add_partial_sums(queue, bias_partials, blocks, args.bias_grad);
      });
}

}  // namespace trainer::cuda
