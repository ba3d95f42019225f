// QK-norm and rotary positions in one pass. A warp takes a row, and a group of its lanes a head. A lane keeps
// the same columns from head to head, so it works out their angles once.
#include <numeric>

#include "core/positions.h"
#include "cuda/kernels/column_sums.cuh"
#include "cuda/kernels/lane_group.cuh"
#include "cuda/kernels/operations.h"

namespace trainer::cuda {
namespace {

constexpr int kBackwardBlocks = 2;  // This many blocks run on each multiprocessor.
constexpr int kBackwardWarps = 6;

// A lane group spans half a head, because a lane holds both elements of each of its pairs. The elements that
// are not turned are paired among themselves, and follow the others.
template <int N>
struct Pairs : LaneGroup<N, RotaryAngles::kMaxPairs> {
  explicit Pairs(const Rotary& args)
      : LaneGroup<N, RotaryAngles::kMaxPairs>(args.shape.head_size / 2),
        turned(static_cast<int>(args.frequencies.size())),
        magnitude(args.magnitude) {}

  // Returns where the first (`half` is 0) or the second element of a pair lies in its head.
  __device__ int element(int pair, int half) const {
    if (pair < turned) return pair + half * turned;
    return pair + (half == 0 ? turned : this->width);
  }

  int turned;
  float magnitude;
};

// Returns the largest number of neighbouring pairs that always lie side by side.
int64_t run_length(const Rotary& args) {
  return std::gcd(args.shape.head_size / 2, std::ssize(args.frequencies));
}

template <typename T>
struct RotaryOperands {
  RotaryOperands(const Rotary& args, const Tensor& turned)
      : values(turned.as<T>()),
        unnormalized(args.unnormalized.as<T>()),
        query_weight(args.query_weight.as<T>()),
        key_weight(args.key_weight.as<T>()),
        epsilon(args.epsilon),
        gain_offset(args.gain_offset),
        positions(args.document_starts, args.shape.length, args.first_position),
        rows(turned.rows),
        width(turned.cols),
        query_heads(static_cast<int>(args.shape.heads)),
        heads(static_cast<int>(args.shape.heads + args.shape.kv_heads)),
        size(static_cast<int>(args.shape.head_size)) {}

  __device__ T* head(int64_t row, int index) const { return values + row * width + index * size; }
  __device__ T* kept(int64_t row, int index) const { return unnormalized + (row * heads + index) * size; }
  __device__ const T* weight(int index) const { return index < query_heads ? query_weight : key_weight; }

  T* values;  // qkv, or its gradient
  T* unnormalized;
  const T* query_weight;
  const T* key_weight;
  float epsilon;
  float gain_offset;
  Positions positions;
  int64_t rows;
  int64_t width;
  int query_heads;
  int heads;  // The number of query heads plus key heads.
  int size;
};

// A lane's share of a head.
template <int N>
struct Head {
  static constexpr int kValues = Pairs<N>::kValues;

  // The values are zeros unless `present` is true.
  template <typename T>
  __device__ static Head read(const Pairs<N>& pairs, const T* head, bool present = true) {
    Head result;
    if (!present) return result;
    pairs.for_each_pack([&](int first, int pair) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Pack<T, N> pack = load_pack<N>(head + pairs.element(pair, half));
#pragma unroll
        for (int i = 0; i < N; ++i) result.at[half][first + i] = pack[i];
      }
    });
    return result;
  }

  template <typename T>
  __device__ void write(const Pairs<N>& pairs, T* head) const {
    pairs.for_each_pack([&](int first, int pair) {
#pragma unroll
      for (int half = 0; half < 2; ++half)
        store_pack(head + pairs.element(pair, half),
                   make_pack<T, N>([&](int i) { return at[half][first + i]; }));
    });
  }

  // Calls `body(at[half][i], half, i)`.
  template <typename Body>
  __device__ void for_each(Body body) {
#pragma unroll
    for (int i = 0; i < 2 * kValues; ++i) body(at[i / kValues][i % kValues], i / kValues, i % kValues);
  }

  __device__ float inverse_root_mean_square(const Pairs<N>& pairs, float epsilon) {
    float squares = 0;
    for_each([&](float value, int /*half*/, int /*i*/) { squares += value * value; });
    return 1.0F / sqrtf(pairs.sum(squares) / static_cast<float>(2 * pairs.width) + epsilon);
  }

  // `turns` holds the cosines, and then the sines.
  __device__ void turn(const Head& turns) {
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      const float x = at[0][i];
      at[0][i] = x * turns.at[0][i] - at[1][i] * turns.at[1][i];
      at[1][i] = at[1][i] * turns.at[0][i] + x * turns.at[1][i];
    }
  }

  float at[2][kValues] = {};
};

// A `direction` of -1 gives the transpose, which takes a gradient back. A pair that is not turned has an
// angle of 0.
template <int N>
__device__ Head<N> turns_at(const Pairs<N>& pairs, const RotaryAngles& angles, int64_t position,
                            float direction) {
  Head<N> turns;
  pairs.for_each_pack([&](int first, int column) {
    const float magnitude = column < pairs.turned ? pairs.magnitude : 1.0F;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const Turn turn = angles.at(position, column + i);
      turns.at[0][first + i] = magnitude * turn.cosine;
      turns.at[1][first + i] = direction * magnitude * turn.sine;
    }
  });
  return turns;
}

template <typename T, int N>
__global__ void __launch_bounds__(kBlockThreads, 3)
    rotary_kernel(RotaryOperands<T> args, Pairs<N> pairs, const RotaryAngles angles, float direction) {
  const int64_t row = row_index();
  if (row >= args.rows) return;
  const Head<N> turns = turns_at(pairs, angles, args.positions.of(row), direction);
  for (int index = pairs.index(); index - pairs.index() < args.heads; index += pairs.count()) {
    const bool present = index < args.heads;
    Head<N> head = Head<N>::read(pairs, args.head(row, index), present);
    if (args.query_weight != nullptr) {
      if (present) head.write(pairs, args.kept(row, index));
      const Head<N> weight = Head<N>::read(pairs, args.weight(index));
      const float scale = head.inverse_root_mean_square(pairs, args.epsilon);
      head.for_each(
          [&](float& value, int half, int i) { value *= scale * (weight.at[half][i] + args.gain_offset); });
    }
    head.turn(turns);
    if (present) head.write(pairs, args.head(row, index));
  }
}

// Blocks stay on their multiprocessors and keep the weights' gradients in registers. `partials` is
// [2, blocks, head_size]: the queries' and the keys'.
template <typename T, int N>
__global__ void __launch_bounds__(kBackwardWarps* kWarpSize, kBackwardBlocks)
    normalized_rotary_backward_kernel(RotaryOperands<T> args, Pairs<N> pairs, const RotaryAngles angles,
                                      float* partials) {
  Head<N> query_sums;
  Head<N> key_sums;
  for (int64_t row = row_index(); row < args.rows; row += int64_t{block_count()} * threads_y()) {
    const Head<N> turns = turns_at(pairs, angles, args.positions.of(row), -1.0F);
    for (int index = pairs.index(); index - pairs.index() < args.heads; index += pairs.count()) {
      const bool present = index < args.heads;
      Head<N> grad = Head<N>::read(pairs, args.head(row, index), present);
      Head<N> input = Head<N>::read(pairs, args.kept(row, index), present);
      const Head<N> weight = Head<N>::read(pairs, args.weight(index));
      grad.turn(turns);
      const float mean_square_scale = input.inverse_root_mean_square(pairs, args.epsilon);
      const float scale = present ? mean_square_scale : 0.0F;
      float projection = 0;
      grad.for_each([&](float& value, int half, int i) {
        const float product = value * input.at[half][i] * scale;
        query_sums.at[half][i] += index < args.query_heads ? product : 0.0F;
        key_sums.at[half][i] += index < args.query_heads ? 0.0F : product;
        const float gain = weight.at[half][i] + args.gain_offset;
        projection += product * gain;
        value *= gain;
      });
      projection = pairs.sum(projection) * scale / static_cast<float>(args.size);
      grad.for_each(
          [&](float& value, int half, int i) { value = scale * (value - input.at[half][i] * projection); });
      if (present) grad.write(pairs, args.head(row, index));
    }
  }

  auto* shared = static_cast<float*>(shared_memory());
  const auto leave = [&](Head<N>& sums, int kind) {
    sums.for_each([&](float& value, int /*half*/, int /*i*/) { value = pairs.sum_over_groups(value); });
    if (pairs.index() == 0) sums.write(pairs, shared + (2 * thread_y() + kind) * args.size);
  };
  leave(query_sums, 0);
  leave(key_sums, 1);
  sum_over_y(shared, 2 * args.size, [&](int column, float sum) {
    store(partials + ((column / args.size * block_count() + block_index()) * args.size + column % args.size),
          sum);
  });
}

void turn(const Queue& queue, const Rotary& args, const Tensor& values, float direction) {
  with_pack(run_length(args), {values, args.unnormalized, args.query_weight, args.key_weight},
            [&]<typename T, int N>() {
              launch(queue, "apply rotary positions", warp_per_row(values.rows), rotary_kernel<T, N>,
                     RotaryOperands<T>(args, values), Pairs<N>(args), RotaryAngles(args.frequencies),
                     direction);
            });
}

}  // namespace

int64_t rotary_workspace_bytes(const Gpu& gpu) {
  return kFloatBytes * 2 * kBackwardBlocks * gpu.multiprocessors * AttentionShape::kMaxHeadSize;
}

void rotary_forward(const Queue& queue, const Rotary& args) { turn(queue, args, args.qkv, 1.0F); }

void rotary_backward(const Queue& queue, const Rotary& args, const Tensor& qkv_grad,
                     const Tensor& query_weight_grad, const Tensor& key_weight_grad) {
  if (args.query_weight.empty()) return turn(queue, args, qkv_grad, -1.0F);
  const int64_t size = args.shape.head_size;
  const int64_t blocks =
      std::min(ceil_div(qkv_grad.rows, kBackwardWarps), int64_t{kBackwardBlocks} * queue.gpu.multiprocessors);
  auto* partials = queue.scratch<float>(2 * blocks * size);
  with_pack(run_length(args), {qkv_grad, args.unnormalized, args.query_weight, args.key_weight},
            [&]<typename T, int N>() {
              launch(queue, "differentiate QK-norm and rotary positions",
                     {blocks, kWarpSize, kBackwardWarps, kFloatBytes * kBackwardWarps * 2 * size},
                     normalized_rotary_backward_kernel<T, N>, RotaryOperands<T>(args, qkv_grad),
                     Pairs<N>(args), RotaryAngles(args.frequencies), partials);
            });
  add_partial_sums(queue, partials, blocks, query_weight_grad);
  add_partial_sums(queue, partials + blocks * size, blocks, key_weight_grad);
}

}  // namespace trainer::cuda
