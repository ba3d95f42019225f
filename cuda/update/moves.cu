// Kernels that convert, move or draw values.
#include "cuda/update/flat.cuh"
#include "cuda/update/operations.h"

namespace trainer::cuda {
namespace {

constexpr int kBlockElements = 4 * kBlockThreads * kFlatPack;

__global__ void convert_kernel(Flat input, Flat output, int64_t count, bool add) {
  const int64_t first = int64_t{block_index()} * kBlockElements;
  for_each_pack(static_cast<int>(smaller(count - first, kBlockElements)),
                input.packs_at(0) && output.packs_at(0), [&]<int N>(int at) {
                  const Floats<N> values = input.read<N>(first + at);
                  const Floats<N> old = add ? output.read<N>(first + at) : Floats<N>{};
                  output.write(first + at, make_pack<float, N>(
                                               [&](int i) { return add ? old[i] + values[i] : values[i]; }));
                });
}

// Each block performs one move.
__global__ void regions_kernel(const RegionMove* moves, Flat parts, Flat wholes, bool into_wholes) {
  const RegionMove move = moves[block_index()];
  const bool may_pack = move.region.columns == move.all_columns && parts.packs_at(move.part) &&
                        wholes.packs_at(move.whole + move.region.first);
  for_each_pack(static_cast<int>(move.region.count), may_pack, [&]<int N>(int i) {
    const int64_t at = move.whole + move.region.logical_index(i, move.all_columns);
    if (into_wholes) {
      wholes.write(at, parts.read<N>(move.part + i));
    } else {
      parts.write(move.part + i, wholes.read<N>(at));
    }
  });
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
         Flat(args.input), Flat(args.output), args.input.size(), args.add);
}

void copy_regions(const Queue& queue, const RegionCopies& args) {
  launch(queue, "copy parts of matrices", {.blocks = count_of<RegionMove>(args.moves)}, regions_kernel,
         args.moves.as<const RegionMove>(), Flat(args.parts), Flat(args.wholes), args.into_wholes);
}

void fill_normal(const Queue& queue, const NormalFill& args) {
  NormalFill values = args;
  values.output = {};  // A tensor holds a pointer to host memory, which no kernel may be given.
  launch(queue, "draw random values", thread_per_item(args.region.count), normal_kernel,
         args.output.as<float>(), values);
}

}  // namespace trainer::cuda
