// The loss and its gradient. A block keeps its row in shared memory, so the logits are read and written once.
#include "core/row_statistics.h"
#include "cuda/kernels/fast_math.cuh"
#include "cuda/kernels/operations.h"

namespace trainer::cuda {
namespace {

constexpr int kMaxThreads = 512;
constexpr int kPackBatch = 4;  // Packs that a thread has in flight.

// Two blocks share a multiprocessor, so that one reads while the other writes, and some L1 cache is left for
// the loads in flight. What does not fit is read again from L2.
int64_t cache_bytes(const Gpu& gpu) {
  constexpr int64_t kKibibyte = 1024;
  return std::min(96 * kKibibyte, gpu.max_shared_bytes / 2 / kKibibyte * kKibibyte - 2 * kKibibyte);
}

template <typename T>
struct LossOperands {
  T* logits;
  const int32_t* targets;
  const float* gradient_scale;
  const float* row_weights;
  float* losses;
  int width;
  int vocab_size;
  int cached_width;
  int first_token;
  SoftCap cap;
  RowStatistics* measured;        // If it is given, the kernel writes nothing else.
  const RowStatistics* gathered;  // [shards, rows]; if given, they replace the first pass.
  int shards;
};

// Calls `use(column, fetch(column))` for this thread's packs of a row.
template <int N, typename Fetch, typename Use>
__device__ void for_each_pack(int width, Fetch fetch, Use use) {
  const int stride = threads_x() * N;
  for (int first = thread_x() * N; first < width; first += kPackBatch * stride) {
    decltype(fetch(0)) packs[kPackBatch] = {};
#pragma unroll
    for (int i = 0; i < kPackBatch; ++i) {
      if (first + i * stride < width) packs[i] = fetch(first + i * stride);
    }
#pragma unroll
    for (int i = 0; i < kPackBatch; ++i) {
      if (first + i * stride < width) use(first + i * stride, packs[i]);
    }
  }
}

template <int N>
__device__ void replace_padding(Floats<N>& values, int real_columns, float filler) {
  if (real_columns < N)
    values = make_pack<float, N>([&](int i) { return i < real_columns ? values[i] : filler; });
}

template <bool kCapped>
__device__ float capped(const SoftCap& cap, float logit) {
  return kCapped ? cap.apply<FastMath>(logit) : logit;
}

// This is the first pass over a row. `target` is a column, which may lie outside this shard.
template <int N, bool kCapped, typename T>
__device__ RowStatistics measure(const LossOperands<T>& args, const T* row, int target) {
  // The target's logit is read before any barrier, because another thread overwrites it afterwards.
  const bool held = target >= 0 && target < args.vocab_size;
  const float target_logit = held ? capped<kCapped>(args.cap, to_float(load(row + target))) : 0.0F;

  float peak = kLowest;
  float sum = 0;  // The sum of exp(logit - peak).
  for_each_pack<N>(
      args.width, [&](int column) { return load_pack<N>(row + column); },
      [&](int column, const Pack<T, N>& pack) {
        if (column < args.cached_width) store_pack(shared_after_reduce<T>() + column, pack);
        Floats<N> logits = make_pack<float, N>([&](int i) { return capped<kCapped>(args.cap, pack[i]); });
        replace_padding(logits, args.vocab_size - column, kMinusInfinity);
        const float old_peak = peak;
#pragma unroll
        for (int i = 0; i < N; ++i) peak = fmaxf(peak, logits[i]);
        sum *= fast_exp(old_peak - peak);
#pragma unroll
        for (int i = 0; i < N; ++i) sum += fast_exp(logits[i] - peak);
      });
  const float row_peak = reduce_x(peak, Maximum{});
  return {row_peak, reduce_x(sum * fast_exp(peak - row_peak), Sum{}), target_logit};
}

template <int N, bool kCapped, typename T>
__device__ void write_gradient(const LossOperands<T>& args, T* row, int target,
                               const RowStatistics& statistics) {
  const float weight = args.row_weights == nullptr ? 1.0F : load(args.row_weights + block_index());
  const float scale = load(args.gradient_scale) * weight;
  const float normalizer = scale / statistics.sum;
  for_each_pack<N>(
      args.width,
      [&](int column) {
        return column < args.cached_width ? load_pack<N>(shared_after_reduce<T>() + column)
                                          : load_pack<N>(row + column);
      },
      [&](int column, const Pack<T, N>& pack) {
        Floats<N> grads = make_pack<float, N>([&](int i) {
          const float logit = capped<kCapped>(args.cap, pack[i]);
          const float grad =
              fast_exp(logit - statistics.largest) * normalizer - (i == target - column ? scale : 0.0F);
          return kCapped ? grad * args.cap.template slope<FastMath>(logit) : grad;
        });
        replace_padding(grads, args.vocab_size - column, 0.0F);
        store_pack(row + column, narrow<T>(grads));
      });
}

template <typename T, int N, bool kCapped>
__global__ void __launch_bounds__(kMaxThreads, 2) cross_entropy_kernel(LossOperands<T> args) {
  T* row = args.logits + int64_t{block_index()} * args.width;
  const int32_t target = load(args.targets + block_index());
  const bool scored = target != kUnscored;
  RowStatistics statistics;
  if (scored && args.gathered == nullptr)
    statistics = measure<N, kCapped>(args, row, target - args.first_token);
  if (args.measured != nullptr) {
    if (thread_x() == 0) store(args.measured + block_index(), statistics);
    return;
  }
#pragma unroll 1
  for (int64_t shard = 0; shard < args.shards; ++shard) {
    statistics.include(load(args.gathered + shard * block_count() + block_index()));
  }
  if (thread_x() == 0) store(args.losses + block_index(), scored ? statistics.loss() : 0.0F);
  if (args.gradient_scale == nullptr) return;
  if (scored) {
    write_gradient<N, kCapped>(args, row, target - args.first_token, statistics);
    return;
  }
  for (int column = thread_x() * N; column < args.width; column += threads_x() * N)
    store_pack(row + column, Pack<T, N>{});
}

void launch_passes(const Queue& queue, const CrossEntropy& args, const Tensor& measured,
                   const Tensor& gathered) {
  const Tensor& logits = args.logits;
  if (logits.rows == 0) return;
  const bool both_passes = !args.gradient_scale.empty() && measured.empty() && gathered.empty();
  const int64_t cached_bytes =
      both_passes ? std::min(logits.cols * size_of(logits.dtype), cache_bytes(queue.gpu)) : 0;
  const SoftCap cap(args.softcap);
  with_pack(logits.cols, {logits}, [&]<typename T, int N>() {
    // With a single warp the reductions would have no barrier.
    const int threads = std::max(2 * kWarpSize, threads_for(logits.cols / N / kPackBatch, kMaxThreads));
    launch(queue, "compute the loss", {logits.rows, threads, 1, kReduceBytes + cached_bytes},
           cap.active() ? cross_entropy_kernel<T, N, true> : cross_entropy_kernel<T, N, false>,
           {logits.as<T>(), args.targets.as<int32_t>(), args.gradient_scale.as<float>(),
            args.row_weights.as<float>(), args.losses.as<float>(), static_cast<int>(logits.cols),
            static_cast<int>(args.vocab_size), static_cast<int>(cached_bytes / sizeof(T)),
            static_cast<int>(args.first_token), cap, reinterpret_cast<RowStatistics*>(measured.as<float>()),
            reinterpret_cast<RowStatistics*>(gathered.as<float>()),
            static_cast<int>(gathered.size() / kShardStatistics / logits.rows)});
  });
}

}  // namespace

void cross_entropy(const Queue& queue, const CrossEntropy& args) { launch_passes(queue, args, {}, {}); }

void shard_statistics(const Queue& queue, const CrossEntropy& args, const Tensor& statistics) {
  launch_passes(queue, args, statistics, {});
}

void sharded_cross_entropy(const Queue& queue, const CrossEntropy& args, const Tensor& all_statistics) {
  launch_passes(queue, args, {}, all_statistics);
}

}  // namespace trainer::cuda
