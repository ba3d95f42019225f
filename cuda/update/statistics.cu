// Sums over tiles, tensors, rows and columns, in double precision and in a fixed order.
#include "cuda/kernels/reduce.cuh"
#include "cuda/update/flat.cuh"
#include "cuda/update/operations.h"

namespace trainer::cuda {
namespace {

static_assert(LineJob::kRows == kBlockWarps && LineJob::kColumns == kWarpSize);

__global__ void squares_kernel(const FlatTile* tiles, Flat gradients, double* partials) {
  const FlatTile tile = load(tiles + block_index());
  constexpr int kBatch = 4;  // Packs that a thread has in flight.
  constexpr int kStride = kBlockThreads * kFlatPack;
  const int count = tile.counted != 0 ? tile.count : 0;
  const bool may_pack = gradients.packs_at(tile.gradient);
  const int batched = may_pack ? count / (kBatch * kStride) * (kBatch * kStride) : 0;
  double sum = 0;
  for (int first = thread_x() * kFlatPack; first < batched; first += kBatch * kStride) {
    Floats<kFlatPack> packs[kBatch];
#pragma unroll
    for (int p = 0; p < kBatch; ++p)
      packs[p] = gradients.read<kFlatPack>(tile.gradient + first + p * kStride);
#pragma unroll
    for (int i = 0; i < kBatch * kFlatPack; ++i) {
      const double value = packs[i / kFlatPack][i % kFlatPack];
      sum += value * value;
    }
  }
  for_each_pack(count - batched, may_pack, [&]<int N>(int at) {
    const Floats<N> pack = gradients.read<N>(tile.gradient + batched + at);
#pragma unroll
    for (int i = 0; i < N; ++i) sum += double{pack[i]} * pack[i];
  });
  sum = reduce_x(sum, Sum{});
  if (thread_x() == 0) store(partials + block_index(), sum);
}

__global__ void fold_kernel(const IndexRange* ranges, const double* partials, int64_t width, double* sums) {
  const IndexRange range = load(ranges + block_index() / width);
  double sum = 0;
  for (int64_t row = thread_x(); row < range.count; row += threads_x()) {
    sum += load(partials + (range.first + row) * width + block_index() % width);
  }
  sum = reduce_x(sum, Sum{});
  if (thread_x() == 0) store(sums + block_index(), sum);
}

// For row sums, a warp takes a row. For column sums, a lane takes a column and the warps share its rows.
__global__ void lines_kernel(UpdateView view, const LineJob* jobs, const LinePiece* pieces, Flat gradients,
                             float* sums) {
  if (!view.allowed()) return;
  const LineJob job = load(jobs + block_index());
  const UpdateTensor tensor = load(view.tensors + job.tensor);
  const bool rows = job.is_rows != 0;
  const int own = rows ? thread_y() : thread_x();
  double sum = 0;
  for (int64_t index = 0; index < job.pieces.count && own < job.count; ++index) {
    const LinePiece piece = load(pieces + job.pieces.first + index);
    const int64_t line = job.first + own;
    const int64_t start = rows ? line * tensor.columns + thread_x()
                               : (piece.first / tensor.columns + thread_y()) * tensor.columns + line;
    const int64_t end =
        rows ? smaller(piece.first + piece.count, (line + 1) * tensor.columns) : piece.first + piece.count;
    for (int64_t at = start; at < end; at += rows ? kWarpSize : kBlockWarps * tensor.columns) {
      const double value = at < piece.first ? 0.0F : gradients.read<1>(piece.gradient + at - piece.first)[0];
      sum += value * value;
    }
  }
  if (rows) {
    sum = reduce_lanes(sum, Sum{});
  } else {
    auto* partials = static_cast<double*>(shared_memory()) + thread_x();
    store(partials + thread_y() * kWarpSize, sum);
    __syncthreads();
    sum = 0;
    for (int warp = 0; warp < kBlockWarps; ++warp) sum += load(partials + warp * kWarpSize);
  }
  if (own >= job.count || (rows ? thread_x() : thread_y()) != 0) return;
  const double multiplier = view.multiplier();
  store(sums + (rows ? tensor.first_line + job.first : tensor.column_line(job.first)) + own,
        static_cast<float>(sum * multiplier * multiplier));
}

__global__ void factors_kernel(UpdateView view, const float* sums, Average average, float epsilon) {
  const UpdateTensor tensor = load(view.tensors + block_index());
  if (tensor.first_line < 0 || !view.allowed()) return;
  double total = 0;
  for (int64_t i = thread_x(); i < tensor.rows + tensor.all_columns; i += threads_x()) {
    const auto length = static_cast<float>(i < tensor.rows ? tensor.all_columns : tensor.rows);
    float factor = load(view.factors + tensor.first_line + i);
    store(view.factors + tensor.first_line + i,
          average(factor, load(sums + tensor.first_line + i) / length + epsilon));
    if (i < tensor.rows) total += factor;
  }
  total = reduce_x(total, Sum{}) / static_cast<double>(tensor.rows);
  if (thread_x() == 0)
    store(view.scalars + int64_t{block_index()} * kTensorScalars, static_cast<float>(total));
}

}  // namespace

void sum_squares(const Queue& queue, const Tensor& tiles, const Tensor& gradients, const Tensor& partials) {
  launch(queue, "sum the squared gradients",
         {.blocks = count_of<FlatTile>(tiles), .shared_bytes = kReduceBytes}, squares_kernel,
         tiles.as<const FlatTile>(), Flat(gradients), partials.as<double>());
}

void fold(const Queue& queue, const Tensor& ranges, const Tensor& partials, const Tensor& sums) {
  launch(queue, "add up partial sums",
         {sums.size(), threads_for(std::max<int64_t>(partials.rows, 1), kBlockThreads), 1, kReduceBytes},
         fold_kernel, ranges.as<const IndexRange>(), partials.as<const double>(), sums.cols,
         sums.as<double>());
}

void sum_lines(const Queue& queue, const LineSums& args) {
  launch(queue, "sum rows and columns",
         {count_of<LineJob>(args.jobs), kWarpSize, kBlockWarps, kBlockThreads * sizeof(double)}, lines_kernel,
         UpdateView(args.inputs), args.jobs.as<const LineJob>(), args.pieces.as<const LinePiece>(),
         Flat(args.gradients), args.sums.as<float>());
}

void update_factors(const Queue& queue, const UpdateInputs& inputs, const Tensor& line_sums, Average average,
                    float epsilon) {
  const UpdateView view(inputs);
  launch(queue, "update the factors", {.blocks = view.tensor_count, .shared_bytes = kReduceBytes},
         factors_kernel, view, line_sums.as<const float>(), average, epsilon);
}

}  // namespace trainer::cuda
