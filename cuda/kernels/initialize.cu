// Where weights come from: random values, and their rounded copies.
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/operations.h"
#include "cuda/kernels/pack.cuh"

namespace trainer::cuda {
namespace {

__global__ void fill_normal_kernel(float* output, int64_t count, float mean, float deviation, RandomKey key,
                                   uint64_t subject) {
  const int64_t first = item_index() * kNormalsPerGroup;
  if (first >= count) return;
  const Normals normals = random_normals(key, subject, item_index());
#pragma unroll
  for (int i = 0; i < kNormalsPerGroup; ++i) {
    if (first + i < count) store(output + first + i, mean + deviation * normals.value[i]);
  }
}

template <typename T, int N>
__global__ void cast_kernel(const float* input, T* output, int64_t count) {
  const int64_t at = item_index() * N;
  if (at < count) store_pack(output + at, narrow<T>(load_pack<N>(input + at)));
}

}  // namespace

void fill_normal(const Queue& queue, const Tensor& output, float mean, float deviation, const RandomKey& key,
                 uint64_t subject) {
  launch(queue, "draw random values", thread_per_item(ceil_div(output.size(), kNormalsPerGroup)),
         fill_normal_kernel, output.as<float>(), output.size(), mean, deviation, key, subject);
}

void cast(const Queue& queue, const Tensor& input, const Tensor& output) {
  with_pack(input.size(), {output, input}, [&]<typename T, int N>() {
    launch(queue, "round values", thread_per_item(input.size() / N), cast_kernel<T, N>, input.as<float>(),
           output.as<T>(), input.size());
  });
}

}  // namespace trainer::cuda
