// The fused update: one block for each tile of the flat buffers.
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/operations.h"
#include "cuda/kernels/pack.cuh"

namespace trainer::cuda {
namespace {

constexpr int kFullPack = kVectorBytes / sizeof(float);

template <typename T>
struct Operands {
  const AdamStep* step;
  const StepTotals* totals;
  const UpdateTile* tiles;
  const float* gradients;
  float* master_weights;
  float* first_moment;
  float* second_moment;
  T* weights;
  bool aligned;
};

template <int N, typename T>
__device__ void update(const Operands<T>& args, const AdamStep& step, float multiplier, float decay,
                       int64_t at) {
  const Floats<N> gradients = load_pack<N>(args.gradients + at);
  Floats<N> weights = load_pack<N>(args.master_weights + at);
  Floats<N> first = load_pack<N>(args.first_moment + at);
  Floats<N> second = load_pack<N>(args.second_moment + at);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    trainer::adam_update(step, decay, gradients[i] * multiplier, weights.words[i], first.words[i],
                         second.words[i]);
  }
  store_pack(args.master_weights + at, weights);
  store_pack(args.first_moment + at, first);
  store_pack(args.second_moment + at, second);
  if (args.weights != nullptr) store_pack(args.weights + at, narrow<T>(weights));
}

template <typename T>
__global__ void adam_kernel(Operands<T> args) {
  const StepTotals totals = load(args.totals);
  if (!is_finite(totals)) return;
  const AdamStep step = load(args.step);
  const UpdateTile tile = load(args.tiles + block_index());
  const float multiplier = gradient_multiplier(step, totals);

  // Whole packs while the tile starts on one, then single elements.
  const int packed = args.aligned && tile.offset % kFullPack == 0 ? tile.count / kFullPack * kFullPack : 0;
  for (int i = thread_x() * kFullPack; i < packed; i += kBlockThreads * kFullPack) {
    update<kFullPack>(args, step, multiplier, tile.decay, tile.offset + i);
  }
  for (int i = packed + thread_x(); i < tile.count; i += kBlockThreads) {
    update<1>(args, step, multiplier, tile.decay, tile.offset + i);
  }
}

}  // namespace

void adam_update(const Queue& queue, const AdamUpdate& args) {
  const bool aligned = is_vector_aligned(args.gradients) && is_vector_aligned(args.master_weights) &&
                       is_vector_aligned(args.first_moment) && is_vector_aligned(args.second_moment) &&
                       is_vector_aligned(args.weights);
  dispatch_precision(args.weights.empty() ? DType::kF32 : args.weights.dtype, [&]<typename T>(T) {
    launch(queue, "update the weights", {.blocks = args.tiles.bytes() / int64_t{sizeof(UpdateTile)}},
           adam_kernel<T>,
           {args.step.as<AdamStep>(), reinterpret_cast<const StepTotals*>(args.totals.as<double>()),
            args.tiles.as<UpdateTile>(), args.gradients.as<float>(), args.master_weights.as<float>(),
            args.first_moment.as<float>(), args.second_moment.as<float>(), args.weights.as<T>(), aligned});
  });
}

}  // namespace trainer::cuda
