// Expands NF4 weights.
#include <algorithm>
#include <array>

#include "core/nf4.h"
#include "cpu/operations.h"
#include "cpu/window.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/dequantize.cc"
#include <hwy/foreach_target.h>

#include "cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace trainer::cpu::HWY_NAMESPACE {
namespace {

// The two values that each byte stands for, so that one 8-byte load expands a byte.
constexpr auto kPairs = [] {
  std::array<float, size_t{2} * kNf4Codes * kNf4Codes> pairs{};
  for (uint32_t byte = 0; byte < pairs.size() / 2; ++byte) {
    pairs.at(2 * byte) = nf4_value(byte / kNf4Codes);
    pairs.at(2 * byte + 1) = nf4_value(byte % kNf4Codes);
  }
  return pairs;
}();

// `first` is a multiple of the group, and even.
void expand_array(const uint8_t* codes, const float* scales, int64_t group, int64_t first, int64_t count,
                  float* values) {
  codes += first / 2;
  for (int64_t i = 0; i < count / 2; ++i)
    hwy::CopyBytes<2 * sizeof(float)>(&kPairs[2 * codes[i]], values + 2 * i);
  if (count % 2 != 0) values[count - 1] = kPairs[2 * codes[count / 2]];
  scales += first / group;
  for (int64_t done = 0; done < count; done += group) {
    const float factor = *scales++;
    for_each_vector(std::min(group, count - done), [&](auto at) HWY_ATTR {
      at.store(at.load(values + done) * broadcast(factor), values + done);
    });
  }
}

}  // namespace
}  // namespace trainer::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainer::cpu {

HWY_EXPORT(expand_array);

void dequantize(const Team& team, const Dequantize& args) {
  static_assert(kSegment % kNf4Block == 0);
  const Tensor output = as_row(args.output);
  team.split(ceil_div(output.cols, kSegment), kSegment, [&](const Share& share, Arena& scratch) {
    Window values(output, scratch, kSegment);
    const int64_t first = share.begin * kSegment;
    for_each_segment(
        {0, first, 1, std::min(share.end * kSegment, output.cols) - first}, [&](const Block& segment) {
          HWY_DYNAMIC_DISPATCH(expand_array)(args.codes.as<const uint8_t>(), args.scales.as<const float>(),
                                             args.group, segment.col, segment.cols,
                                             values.open(segment).data);
          values.commit();
        });
  });
}

}  // namespace trainer::cpu
#endif
