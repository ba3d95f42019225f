// Sums in double precision, in two stages so that the order is fixed.
#include "cuda/kernels/operations.h"
#include "cuda/kernels/reduce.cuh"

namespace trainer::cuda {
namespace {

constexpr int64_t kResidentSumBlocks = 4;

template <int N>
__global__ void partial_sum_kernel(const float* values, int64_t count, double* partials) {
  const int64_t stride = int64_t{block_count()} * kBlockThreads * N;
  constexpr int kBatch = 4;  // Packs that a thread has in flight.
  double sum = 0;
  for (int64_t first = item_index() * N; first < count; first += kBatch * stride) {
    Floats<N> packs[kBatch] = {};
#pragma unroll
    for (int p = 0; p < kBatch; ++p) {
      if (first + p * stride < count) packs[p] = load_pack<N>(values + first + p * stride);
    }
#pragma unroll
    for (int i = 0; i < kBatch * N; ++i) sum += packs[i / N][i % N];
  }
  sum = reduce_x(sum, Sum{});
  if (thread_x() == 0) store(partials + block_index(), sum);
}

__global__ void add_total_kernel(const double* partials, int64_t count, double* total) {
  double sum = 0;
  for (int64_t i = thread_x(); i < count; i += threads_x()) sum += load(partials + i);
  sum = reduce_x(sum, Sum{});
  if (thread_x() == 0) store(total, load(total) + sum);
}

// Each block adds up one run of `count` values.
__global__ void add_runs_kernel(const float* values, int64_t count, double* totals) {
  double sum = 0;
  for (int64_t i = thread_x(); i < count; i += threads_x()) sum += load(values + block_index() * count + i);
  sum = reduce_x(sum, Sum{});
  if (thread_x() == 0) store(totals + block_index(), load(totals + block_index()) + sum);
}

}  // namespace

int64_t sum_workspace_bytes(const Gpu& gpu) {
  return kResidentSumBlocks * gpu.multiprocessors * int64_t{sizeof(double)};
}

void add_sum(const Queue& queue, const Tensor& values, const Tensor& totals) {
  if (values.empty()) return;
  if (totals.size() > 1) {
    const int64_t count = values.size() / totals.size();
    return launch(queue, "sum runs of values",
                  {totals.size(), threads_for(count, kBlockThreads), 1, kReduceBytes}, add_runs_kernel,
                  values.as<float>(), count, totals.as<double>());
  }
  with_pack_of<float>(values.size(), {values}, [&]<typename T, int N>() {
    const int64_t blocks =
        std::min(ceil_div(values.size() / N, kBlockThreads), kResidentSumBlocks * queue.gpu.multiprocessors);
    auto* partials = queue.scratch<double>(blocks);
    launch(queue, "sum values", {.blocks = blocks, .shared_bytes = kReduceBytes}, partial_sum_kernel<N>,
           values.as<T>(), values.size(), partials);
    launch(queue, "add to a total", {1, threads_for(blocks, kBlockThreads), 1, kReduceBytes},
           add_total_kernel, partials, blocks, totals.as<double>());
  });
}

}  // namespace trainer::cuda
