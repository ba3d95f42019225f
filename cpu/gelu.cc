#include "core/activation.h"
#include "cpu/operations.h"
#include "cpu/vectors.h"
#include "cpu/window.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gelu.cc"
#include <hwy/foreach_target.h>

#include "cpu/exp-inl.h"

HWY_BEFORE_NAMESPACE();
namespace trainer::cpu::HWY_NAMESPACE {
namespace {

// core/activation.h is compiled for no particular instruction set, so Highway's operators, which must be
// inlined, cannot be called from it. These may wait until it has itself been inlined into the loops below.
struct Operand {
  Floats lanes;
};

Operand operator+(const Operand& left, const Operand& right) { return {left.lanes + right.lanes}; }
Operand operator-(const Operand& left, const Operand& right) { return {left.lanes - right.lanes}; }
Operand operator*(const Operand& left, const Operand& right) { return {left.lanes * right.lanes}; }

struct VectorMath {
  using Value = Operand;

  static Operand constant(float value) { return {broadcast(value)}; }

  // Through e^-|x|, which cannot overflow.
  static Operand sigmoid(const Operand& x) {
    const Floats one = broadcast(1);
    const Floats power = exp_nonpositive(hn::Neg(hn::Abs(x.lanes)));
    return {hn::IfNegativeThenElse(x.lanes, power, one) / (one + power)};
  }
};

HWY_FLATTEN void activate(const float* input, float* output, int64_t count) {
  for_each_vector(
      count, [&](auto at) HWY_ATTR { at.store(gelu<VectorMath>(Operand{at.load(input)}).lanes, output); });
}

HWY_FLATTEN void multiply_by_slope(const float* input, float* grad, int64_t count) {
  for_each_vector(count, [&](auto at) HWY_ATTR {
    at.store(at.load(grad) * gelu_slope<VectorMath>(Operand{at.load(input)}).lanes, grad);
  });
}

}  // namespace
}  // namespace trainer::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainer::cpu {

HWY_EXPORT(activate);
HWY_EXPORT(multiply_by_slope);

void gelu_forward(const Team& team, const Tensor& input, const Tensor& output) {
  team.split(input.size(), 1, [&](const Share& share, Arena& scratch) {
    Window inputs(as_row(input), scratch, kSegment);
    Window outputs(as_row(output), scratch, kSegment);
    for_each_segment({0, share.begin, 1, share.size()}, [&](const Block& segment) {
      HWY_DYNAMIC_DISPATCH(activate)(inputs.read(segment).data, outputs.open(segment).data, segment.cols);
      outputs.commit();
    });
  });
}

void gelu_backward(const Team& team, const Tensor& input, const Tensor& grad, const Tensor& bias_grad) {
  const ColumnSums bias_sums(team, bias_grad);
  team.split(input.rows, input.cols, [&](const Share& share, Arena& scratch) {
    Window inputs(input, scratch, kSegment);
    Window grads(grad, scratch, kSegment);
    float* sums = bias_sums.of(share);
    for_each_segment({share.begin, 0, share.size(), input.cols}, [&](const Block& segment) {
      float* values = grads.read(segment).data;
      HWY_DYNAMIC_DISPATCH(multiply_by_slope)(inputs.read(segment).data, values, segment.cols);
      grads.commit();
      if (sums != nullptr) add(sums + segment.col, values, sums + segment.col, segment.cols);
    });
  });
  bias_sums.finish();
}

}  // namespace trainer::cpu
#endif
