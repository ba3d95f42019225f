// The exponential behind softmax and the sigmoid. Like simd-inl.h, it is included once for each instruction
// set.
#if defined(TRAINER_CPU_EXP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TRAINER_CPU_EXP_INL_H
#undef TRAINER_CPU_EXP_INL_H
#else
#define TRAINER_CPU_EXP_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include "cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace trainer::cpu::HWY_NAMESPACE {

// e^x for x up to about 0. Highway's Exp turns NaN into 0, which would hide an overflow; this keeps it.
// Results under 1e-26 become 0, because later products would make slow denormals of them.
HWY_INLINE Floats exp_nonpositive(Floats x) {
  const Floats lowest = broadcast(-60.0F);
  const Floats power = hn::Exp(FloatTag(), hn::Max(x, lowest));
  return hn::IfThenElse(hn::Ge(x, lowest), power, hn::IfThenElseZero(hn::IsNaN(x), x));
}

}  // namespace trainer::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
