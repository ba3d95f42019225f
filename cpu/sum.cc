#include "cpu/operations.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/sum.cc"
#include <hwy/foreach_target.h>

#include "cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace trainer::cpu::HWY_NAMESPACE {
namespace {

// The sum is taken in fp64, where a billion terms lose nothing that matters.
double sum_array(const float* values, int64_t count) {
  using DoubleTag = hn::ScalableTag<double>;
  const DoubleTag tag;
  auto sum = hn::Zero(tag);
  for_each_vector<DoubleTag>(count, [&](auto at) HWY_ATTR { sum += hn::PromoteTo(tag, at.load(values)); });
  return hn::ReduceSum(tag, sum);
}

}  // namespace
}  // namespace trainer::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainer::cpu {

HWY_EXPORT(sum_array);

void add_sum(const Team& team, const Tensor& values, const Tensor& totals) {
  const int64_t count = values.size() / totals.size();
  for (int64_t run = 0; run < totals.size(); ++run) {
    const float* data = values.as<const float>() + run * count;
    totals.as<double>()[run] += team.sum(count, [&](const Share& share) {
      return HWY_DYNAMIC_DISPATCH(sum_array)(data + share.begin, share.size());
    });
  }
}

}  // namespace trainer::cpu
#endif
