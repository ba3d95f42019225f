#include "cpu/dropout.h"

#include <algorithm>
#include <array>

#include "cpu/operations.h"
#include "cpu/vectors.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/dropout.cc"
#include <hwy/foreach_target.h>

#include "cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace trainer::cpu::HWY_NAMESPACE {
namespace {

constexpr int kGroupSize = DropoutMask::kGroupSize;
// Groups are drawn in batches, which the compiler spreads over the lanes of a vector.
constexpr int kBatchGroups = 16;
constexpr int64_t kBatchSize = int64_t{kBatchGroups} * kGroupSize;

HWY_FLATTEN void draw_batch(const DropoutMask mask, int64_t sample, int64_t first_group, float* factors) {
  for (int64_t group = 0; group < kBatchGroups; ++group) {
    const RandomBits bits = mask.draw(sample, first_group + group);
    for (int lane = 0; lane < kGroupSize; ++lane)
      factors[group * kGroupSize + lane] = mask.factor(bits, lane);
  }
}

void mask_array(const DropoutMask& mask, int64_t sample, int64_t first, const float* input,
                const float* residual, float* output, int64_t count) {
  std::array<float, kBatchSize> factors;
  for (int64_t done = 0; done < count;) {
    const int64_t skipped = (first + done) % kGroupSize;
    const int64_t run = std::min(count - done, kBatchSize - skipped);
    draw_batch(mask, sample, (first + done) / kGroupSize, factors.data());
    for_each_vector(run, [&](auto at) HWY_ATTR {
      const Floats kept = at.load(input + done) * at.load(factors.data() + skipped);
      at.store(residual == nullptr ? kept : kept + at.load(residual + done), output + done);
    });
    done += run;
  }
}

}  // namespace
}  // namespace trainer::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainer::cpu {

HWY_EXPORT(mask_array);

void apply_mask(const DropoutMask& mask, int64_t sample, int64_t first, const float* input,
                const float* residual, float* output, int64_t count) {
  HWY_DYNAMIC_DISPATCH(mask_array)(mask, sample, first, input, residual, output, count);
}

void RowDropout::apply(const Block& segment, const float* input, const float* residual, float* output) const {
  if (mask_.active()) {
    const auto [sample, first] = index_.at(segment.row, segment.col);
    apply_mask(mask_, sample, first, input, residual, output, segment.cols);
  } else {
    add(input, residual, output, segment.cols);
  }
}

void add_bias_and_residual(const Team& team, const Tensor& input, const Tensor& bias, const Dropout& dropout,
                           const Tensor& residual, const Tensor& output) {
  const RowDropout masks(dropout, input);
  team.split(input.rows, input.cols, [&](const Share& share, Arena& scratch) {
    const float* biases = read_vector(bias, scratch);
    Window inputs(input, scratch, kSegment);
    Window residuals(residual, scratch, kSegment);
    Window outputs(output, scratch, kSegment);
    for_each_segment({share.begin, 0, share.size(), input.cols}, [&](const Block& segment) {
      const float* values = inputs.read(segment).data;
      float* result = outputs.open(segment).data;
      if (biases != nullptr) add(values, biases + segment.col, result, segment.cols);
      masks.apply(segment, biases != nullptr ? result : values, residuals.read(segment).data, result);
      outputs.commit();
    });
  });
}

}  // namespace trainer::cpu
#endif
