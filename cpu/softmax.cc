#include "cpu/softmax.h"

#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/softmax.cc"
#include <hwy/foreach_target.h>

#include "cpu/exp-inl.h"

HWY_BEFORE_NAMESPACE();
namespace trainer::cpu::HWY_NAMESPACE {
namespace {

float array_maximum(const float* values, int64_t count) {
  constexpr float kLowest = std::numeric_limits<float>::lowest();
  Floats largest = broadcast(kLowest);
  for_each_vector(count,
                  [&](auto at) HWY_ATTR { largest = hn::Max(largest, at.pad(at.load(values), kLowest)); });
  return hn::ReduceMax(FloatTag(), largest);
}

float exponentiate_array(const float* input, float shift, float factor, float* output, int64_t count) {
  Floats sum = broadcast(0);
  for_each_vector(count, [&](auto at) HWY_ATTR {
    const Floats power = broadcast(factor) * exp_nonpositive(at.load(input) - broadcast(shift));
    at.store(power, output);
    sum += at.pad(power, 0);
  });
  return sum_of_lanes(sum);
}

void score_gradient(const float* probabilities, const float* kept, float expected, float* grad,
                    int64_t count) {
  for_each_vector(count, [&](auto at) HWY_ATTR {
    at.store(at.load(kept) * at.load(grad) - at.load(probabilities) * broadcast(expected), grad);
  });
}

}  // namespace
}  // namespace trainer::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainer::cpu {

HWY_EXPORT(array_maximum);
HWY_EXPORT(exponentiate_array);
HWY_EXPORT(score_gradient);

float maximum(const float* values, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(array_maximum)(values, count);
}

float exponentiate(const float* input, float shift, float factor, float* output, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(exponentiate_array)(input, shift, factor, output, count);
}

void softmax_backward(const float* probabilities, const float* kept, float expected, float* grad,
                      int64_t count) {
  HWY_DYNAMIC_DISPATCH(score_gradient)(probabilities, kept, expected, grad, count);
}

}  // namespace trainer::cpu
#endif
