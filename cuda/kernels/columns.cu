// The operations on some columns of a matrix: a scaled copy, and the two halves of a sharded norm.
#include "cuda/kernels/column_sums.cuh"
#include "cuda/kernels/operations.h"
#include "cuda/kernels/reduce.cuh"
#include "cuda/kernels/submatrix.cuh"

namespace trainer::cuda {
namespace {

template <typename T, int N>
__global__ void scaled_copy_kernel(Columns<T> input, Columns<T> output, float scale, bool accumulates,
                                   ThreadPerPack<N> threads) {
  if (threads.is_idle()) return;
  const Cell cell = threads.cell();
  const Pack<T, N> values = load_pack<N>(input[cell]);
  const Pack<T, N> former = accumulates ? load_pack<N>(output[cell]) : Pack<T, N>{};
  store_pack(output[cell], make_pack<T, N>([&](int i) { return scale * values[i] + former[i]; }));
}

template <typename T, int N>
__global__ void row_dots_kernel(Columns<T> left, Columns<T> right, const T* weight, float* sums, int64_t rows,
                                int64_t width) {
  const int64_t row = row_index();
  if (row >= rows) return;
  float sum = 0;
  for (int64_t column = int64_t{thread_x()} * N; column < width; column += int64_t{kWarpSize} * N) {
    const Pack<T, N> lefts = load_pack<N>(left[{row, column}]);
    const Pack<T, N> rights = load_pack<N>(right[{row, column}]);
    const Pack<T, N> weights = weight != nullptr ? load_pack<N>(weight + column) : Pack<T, N>{};
#pragma unroll
    for (int i = 0; i < N; ++i) sum += lefts[i] * rights[i] * (weight != nullptr ? weights[i] : 1.0F);
  }
  sum = reduce_lanes(sum, Sum{});
  if (thread_x() == 0) store(sums + row, sum);
}

template <typename T>
struct ShardedNormOperands {
  explicit ShardedNormOperands(const ShardedNorm& args)
      : input(args.input),
        weight(args.weight.as<T>()),
        squares(args.squares.as<float>()),
        inverse_width(1.0F / static_cast<float>(args.width)),
        epsilon(args.epsilon) {}

  __device__ float factor(int64_t row) const {
    return 1.0F / sqrtf(load(squares + row) * inverse_width + epsilon);
  }

  Columns<T> input;
  const T* weight;
  const float* squares;
  float inverse_width;
  float epsilon;
};

template <typename T, int N>
__global__ void sharded_norm_kernel(ShardedNormOperands<T> args, Columns<T> output,
                                    ThreadPerPack<N> threads) {
  if (threads.is_idle()) return;
  const Cell cell = threads.cell();
  const Pack<T, N> input = load_pack<N>(args.input[cell]);
  const Pack<T, N> weight = load_pack<N>(args.weight + cell.column);
  const float factor = args.factor(cell.row);
  store_pack(output[cell], make_pack<T, N>([&](int i) { return input[i] * factor * weight[i]; }));
}

template <typename T, int N>
__global__ void __launch_bounds__(kBlockThreads, 2)
    sharded_norm_backward_kernel(ShardedNormOperands<T> args, Columns<T> output_grad,
                                 const float* projections, Columns<T> input_grad, ColumnStrips<N> strips) {
  strips.template sum<1>([&](int64_t at) { return Cell{at / strips.width, at % strips.width}; },
                         [&](int64_t /*at*/, const Cell& cell) {
                           const Pack<T, N> input = load_pack<N>(args.input[cell]);
                           const Pack<T, N> grad = load_pack<N>(output_grad[cell]);
                           const Pack<T, N> weight = load_pack<N>(args.weight + cell.column);
                           const float factor = args.factor(cell.row);
                           const float along_input =
                               load(projections + cell.row) * factor * args.inverse_width * factor;
                           store_pack(input_grad[cell], make_pack<T, N>([&](int i) {
                                        return factor * (grad[i] * weight[i] - input[i] * along_input);
                                      }));
                           return make_pack<float, N>([&](int i) { return grad[i] * input[i] * factor; });
                         });
}

}  // namespace

void scaled_copy(const Queue& queue, const ScaledCopy& args) {
  with_pack_of_columns({args.input, args.output}, {}, [&]<typename T, int N>() {
    const ThreadPerPack<N> threads(args.output);
    launch(queue, "copy columns", threads.grid(), scaled_copy_kernel<T, N>, args.input, args.output,
           args.scale, args.accumulates, threads);
  });
}

void row_dots(const Queue& queue, const RowDots& args) {
  with_pack_of_columns({args.left, args.right}, args.weight, [&]<typename T, int N>() {
    launch(queue, "take the dot products of rows", warp_per_row(args.left.rows()), row_dots_kernel<T, N>,
           args.left, args.right, args.weight.as<T>(), args.sums.as<float>(), args.left.rows(),
           args.left.cols);
  });
}

void sharded_norm_forward(const Queue& queue, const ShardedNorm& args, const Submatrix& output) {
  with_pack_of_columns({args.input, output}, args.weight, [&]<typename T, int N>() {
    const ThreadPerPack<N> threads(output);
    launch(queue, "apply a sharded norm", threads.grid(), sharded_norm_kernel<T, N>,
           ShardedNormOperands<T>(args), output, threads);
  });
}

void sharded_norm_backward(const Queue& queue, const ShardedNorm& args, const Submatrix& output_grad,
                           const Tensor& projections, const Submatrix& input_grad,
                           const Tensor& weight_grad) {
  with_pack_of_columns({args.input, output_grad, input_grad}, args.weight, [&]<typename T, int N>() {
    const ColumnStrips<N> strips(queue, input_grad);
    launch(queue, "differentiate a sharded norm", strips.grid(), sharded_norm_backward_kernel<T, N>,
           ShardedNormOperands<T>(args), output_grad, projections.as<float>(), input_grad, strips);
    add_partial_sums(queue, strips.partials, strips.partial_rows, weight_grad);
  });
}

}  // namespace trainer::cuda
