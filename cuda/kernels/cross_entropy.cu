// The loss and its gradient. A block keeps its row in shared memory, so the logits are read and written once.
#include "cuda/kernels/operations.h"
#include "cuda/kernels/reduce.cuh"

namespace trainer::cuda {
namespace {

constexpr int kMaxThreads = 512;
constexpr int kBatch = 4;  // Packs that a thread has in flight.

// Two blocks share a multiprocessor, so that one reads while the other writes, and some L1 cache is left for
// the loads in flight. What does not fit is read again from L2.
int64_t cache_bytes(const Gpu& gpu) {
  constexpr int64_t kKibibyte = 1024;
  return std::min(96 * kKibibyte, gpu.max_shared_bytes / 2 / kKibibyte * kKibibyte - 2 * kKibibyte);
}

template <typename T>
struct Operands {
  T* logits;
  const int32_t* targets;
  const float* gradient_scale;
  float* losses;
  int width;
  int vocab_size;
  int cached_width;
};

// Calls `use(column, fetch(column))` for this thread's packs of a row.
template <int N, typename Fetch, typename Use>
__device__ void for_each_pack(int width, Fetch fetch, Use use) {
  const int stride = threads_x() * N;
  for (int first = thread_x() * N; first < width; first += kBatch * stride) {
    decltype(fetch(0)) packs[kBatch] = {};
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i * stride < width) packs[i] = fetch(first + i * stride);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i * stride < width) use(first + i * stride, packs[i]);
    }
  }
}

template <typename T, int N>
__device__ Floats<N> without_padding(const Pack<T, N>& pack, int real_columns) {
  if (real_columns >= N) return widen(pack);
  return make_pack<float, N>([&](int i) { return i < real_columns ? pack[i] : kMinusInfinity; });
}

template <typename T, int N>
__global__ void __launch_bounds__(kMaxThreads, 2) cross_entropy_kernel(Operands<T> args) {
  T* row = args.logits + int64_t{block_index()} * args.width;
  const int32_t target = load(args.targets + block_index());
  if (target == kUnscored) {
    if (thread_x() == 0) store(args.losses + block_index(), 0.0F);
    if (args.gradient_scale == nullptr) return;
    for (int column = thread_x() * N; column < args.width; column += threads_x() * N)
      store_pack(row + column, Pack<T, N>{});
    return;
  }
  // Read before the barriers below, after which another thread overwrites it.
  const float target_logit = to_float(load(row + target));

  T* cache = shared_after_reduce<T>();
  float peak = kLowest;
  float sum = 0;  // Of exp(logit - peak).
  for_each_pack<N>(
      args.width, [&](int column) { return load_pack<N>(row + column); },
      [&](int column, const Pack<T, N>& pack) {
        if (column < args.cached_width) store_pack(cache + column, pack);
        const Floats<N> logits = without_padding(pack, args.vocab_size - column);
        const float old_peak = peak;
#pragma unroll
        for (int i = 0; i < N; ++i) peak = fmaxf(peak, logits[i]);
        sum *= fast_exp(old_peak - peak);
#pragma unroll
        for (int i = 0; i < N; ++i) sum += fast_exp(logits[i] - peak);
      });
  const float row_peak = reduce_x(peak, Maximum{});
  const float row_sum = reduce_x(sum * fast_exp(peak - row_peak), Sum{});
  if (thread_x() == 0) store(args.losses + block_index(), logf(row_sum) + (row_peak - target_logit));
  if (args.gradient_scale == nullptr) return;

  const float scale = load(args.gradient_scale);
  const float normalizer = scale / row_sum;
  for_each_pack<N>(
      args.width,
      [&](int column) {
        return column < args.cached_width ? load_pack<N>(cache + column) : load_pack<N>(row + column);
      },
      [&](int column, const Pack<T, N>& pack) {
        const Floats<N> logits = without_padding(pack, args.vocab_size - column);
        store_pack(row + column, make_pack<T, N>([&](int i) {
                     return fast_exp(logits[i] - row_peak) * normalizer -
                            (i == target - column ? scale : 0.0F);
                   }));
      });
}

}  // namespace

void cross_entropy(const Queue& queue, const CrossEntropy& args) {
  const Tensor& logits = args.logits;
  const int64_t cached_bytes =
      args.gradient_scale.empty() ? 0 : std::min(logits.cols * size_of(logits.dtype), cache_bytes(queue.gpu));
  with_pack(logits.cols, {logits}, [&]<typename T, int N>() {
    // With a single warp the reductions would have no barrier.
    const int threads = std::max(2 * kWarpSize, threads_for(logits.cols / N / kBatch, kMaxThreads));
    launch(queue, "compute the loss", {logits.rows, threads, 1, kReduceBytes + cached_bytes},
           cross_entropy_kernel<T, N>,
           {logits.as<T>(), args.targets.as<int32_t>(), args.gradient_scale.as<float>(),
            args.losses.as<float>(), static_cast<int>(logits.cols), static_cast<int>(args.vocab_size),
            static_cast<int>(cached_bytes / sizeof(T))});
  });
}

}  // namespace trainer::cuda
