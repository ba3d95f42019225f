// Kernels that convert, move or draw values.
#include "cuda/update/flat.cuh"
#include "cuda/update/operations.h"

namespace trainer::cuda {
namespace {

constexpr int kBlockElements = 4 * kBlockThreads * kFlatPack;
constexpr int kSide = kWarpSize;

__global__ void convert_kernel(Flat input, Flat output, int64_t count, float scale, bool add) {
  const int64_t first = int64_t{block_index()} * kBlockElements;
  for_each_pack(static_cast<int>(smaller(count - first, kBlockElements)),
                input.packs_at(0) && output.packs_at(0), [&]<int N>(int at) {
                  const Floats<N> values = input.read<N>(first + at);
                  const Floats<N> old = add ? output.read<N>(first + at) : Floats<N>{};
                  output.write(first + at, make_pack<float, N>([&](int i) {
                                 return add ? old[i] + scale * values[i] : scale * values[i];
                               }));
                });
}

__global__ void region_kernel(Flat part, Region region, Flat whole, int64_t all_columns, bool into_whole) {
  const int64_t i = item_index();
  if (i >= region.count) return;
  const int64_t at = region.logical_index(i, all_columns);
  if (into_whole) {
    whole.write(at, part.read<1>(i));
  } else {
    part.write(i, whole.read<1>(at));
  }
}

// Through shared memory, so that both sides are touched row by row. Its padding avoids bank conflicts.
__global__ void transpose_kernel(Flat input, Flat output, int64_t rows, int64_t cols) {
  auto* square = static_cast<float*>(shared_memory());
  const int64_t row = block_index() / ceil_div(cols, kSide) * kSide;
  const int64_t col = block_index() % ceil_div(cols, kSide) * kSide;
  const int x = thread_x();
  for (int y = thread_y(); y < kSide && row + y < rows && col + x < cols; y += threads_y()) {
    store(square + y * (kSide + 1) + x, input.read<1>((row + y) * cols + col + x)[0]);
  }
  __syncthreads();
  for (int y = thread_y(); y < kSide && col + y < cols && row + x < rows; y += threads_y()) {
    output.write((col + y) * rows + row + x, Floats<1>{{load(square + x * (kSide + 1) + y)}});
  }
}

__global__ void normal_kernel(float* output, NormalFill args) {
  const int64_t i = item_index();
  if (i >= args.region.count) return;
  const int64_t at = args.region.logical_index(i, args.all_columns);
  const Normals normals = random_normals(args.key, args.subject, at / kNormalsPerGroup);
#pragma unroll
  for (int lane = 0; lane < kNormalsPerGroup; ++lane) {
    if (lane == at % kNormalsPerGroup) store(output + i, args.mean + args.deviation * normals.value[lane]);
  }
}

}  // namespace

void convert(const Queue& queue, const Conversion& args) {
  ensure(args.input.size() == args.output.size(), "the two sides of a conversion differ in size");
  launch(queue, "convert values", {.blocks = ceil_div(args.input.size(), kBlockElements)}, convert_kernel,
         Flat(args.input), Flat(args.output), args.input.size(), args.scale, args.add);
}

void copy_region(const Queue& queue, const RegionCopy& args) {
  launch(queue, "copy part of a matrix", thread_per_item(args.region.count), region_kernel, Flat(args.part),
         args.region, Flat(args.whole), args.whole.cols, args.into_whole);
}

void transpose(const Queue& queue, const Tensor& input, const Tensor& output) {
  launch(queue, "transpose a matrix",
         {ceil_div(input.rows, kSide) * ceil_div(input.cols, kSide), kSide, kBlockWarps,
          kSide * (kSide + 1) * kFloatBytes},
         transpose_kernel, Flat(input), Flat(output), input.rows, input.cols);
}

void fill_normal(const Queue& queue, const NormalFill& args) {
  launch(queue, "draw random values", thread_per_item(args.region.count), normal_kernel,
         args.output.as<float>(), args);
}

}  // namespace trainer::cuda
