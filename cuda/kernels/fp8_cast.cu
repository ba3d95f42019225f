// Rounds a stored matrix to FP8.
#include "cuda/kernels/fp8_cast.cuh"

namespace trainer::cuda {
namespace {

__global__ void largest_magnitude_kernel(const BFloat16* input, int64_t size, int32_t* maxima) {
  const int64_t stride = int64_t{block_count()} * kBlockThreads * kCastValues;
  LargestMagnitude largest;
#pragma unroll 4
  for (int64_t at = item_index() * kCastValues; at < size; at += stride)
    largest.include(load_pack<kCastValues>(input + at));
  largest.publish(maxima);
}

struct StoredValues {
  static constexpr int kParts = 1;

  __device__ CastValues<kParts> operator()(const Cell& cell) const {
    return {{load_pack<kCastValues>(values[cell])}};
  }

  Columns<BFloat16> values;
};

}  // namespace

void round_stored(const Queue& queue, const Tensor& values, const int32_t* maxima, const Fp8Codes& rounded) {
  round_to_fp8(queue, StoredValues{Submatrix(values)}, {values}, values, maxima, rounded);
}

void fp8_cast(const Queue& queue, const Tensor& input, const Fp8Codes& rounded) {
  constexpr int kBlocksPerMultiprocessor = 4;
  ensure(input.cols % kFp8Multiple == 0 && is_vector_aligned(input), "FP8 needs rows of whole vectors");
  int32_t* maxima = cleared_maxima(queue);
  const int64_t blocks = std::min(thread_per_item(input.size() / kCastValues).blocks,
                                  int64_t{kBlocksPerMultiprocessor} * queue.gpu.multiprocessors);
  launch(queue, "find the largest magnitude", {blocks}, largest_magnitude_kernel, input.as<BFloat16>(),
         input.size(), maxima);
  round_stored(queue, input, maxima, rounded);
}

}  // namespace trainer::cuda
