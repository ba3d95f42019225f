// Expands NF4 weights.
#include "core/nf4.h"
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/operations.h"
#include "cuda/kernels/pack.cuh"

namespace trainer::cuda {
namespace {

// A thread writes one pack, whose elements share a scale. Neighbouring threads read neighbouring codes.
template <typename T, int N>
__global__ void dequantize_kernel(const uint8_t* codes, const float* scales, int group_shift, T* output,
                                  int64_t count) {
  const int64_t at = item_index() * N;
  if (at >= count) return;
  const float scale = load(scales + (at >> group_shift));
  // The low bytes hold the earlier codes, and a lone code is moved to the high half of its byte.
  uint32_t word = 0;
  if constexpr (N == 8) {
    word = load(reinterpret_cast<const uint32_t*>(codes + at / 2));
  } else if constexpr (N == 4) {
    word = load(reinterpret_cast<const uint16_t*>(codes + at / 2));
  } else {
    word = uint32_t{load(codes + at / 2)} << (at % 2 * 4);
  }
  const Floats<N> values =
      make_pack<float, N>([&](int i) { return nf4_value(word >> (4 * (i ^ 1))) * scale; });
  store_pack(output + at, narrow<T>(values));
}

}  // namespace

void dequantize(const Queue& queue, const Dequantize& args) {
  int group_shift = 0;
  while (int64_t{1} << group_shift < args.group) ++group_shift;
  const int64_t count = args.output.size();
  with_pack(count % args.group == 0 ? args.group : 1, {args.output, args.codes}, [&]<typename T, int N>() {
    launch(queue, "expand NF4 weights", thread_per_item(count / N), dequantize_kernel<T, N>,
           args.codes.as<uint8_t>(), args.scales.as<float>(), group_shift, args.output.as<T>(), count);
  });
}

}  // namespace trainer::cuda
