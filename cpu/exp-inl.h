// The exponential behind softmax and the sigmoid. Like simd-inl.h, it is included once for each instruction
// set.
#if defined(TRAINER_CPU_EXP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TRAINER_CPU_EXP_INL_H
#undef TRAINER_CPU_EXP_INL_H
#else
#define TRAINER_CPU_EXP_INL_H
#endif

#include <numbers>

#include "cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace trainer::cpu::HWY_NAMESPACE {

// Returns e^x for x up to about 0, within 3e-7 of its value. Highway's Exp is slower, and turns NaN into 0,
// which would hide an overflow. Results under 1e-26 become 0, since later multiplications would make slow
// denormals of them.
HWY_INLINE Floats exp_nonpositive(Floats x) {
  // x = n ln 2 + rest. Adding this rounds n, and leaves the exponent field of 2^n in the sum's low bits.
  const Floats shifter = broadcast(0x1.8p23F + 127);
  const Floats shifted = hn::MulAdd(x, broadcast(std::numbers::log2e_v<float>), shifter);
  const Floats n = shifted - shifter;
  const auto power_bits = hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<FloatTag>(), shifted));

  // The first part of ln 2 has so few bits that its product with n is exact.
  constexpr float kLn2High = 0x1.62ep-1F;
  constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);
  const Floats rest = hn::NegMulAdd(n, broadcast(kLn2Low), hn::NegMulAdd(n, broadcast(kLn2High), x));

  // The Taylor series, two terms at a time to shorten the chain of dependent operations.
  const auto pair = [&](float even, float odd)
                        HWY_ATTR { return hn::MulAdd(rest, broadcast(odd), broadcast(even)); };
  const Floats square = rest * rest;
  Floats series = hn::MulAdd(square, broadcast(1.0F / 720), pair(1.0F / 24, 1.0F / 120));
  series = hn::MulAdd(square, series, pair(1.0F / 2, 1.0F / 6));
  series = hn::MulAdd(square, series, pair(1, 1));
  return hn::IfThenZeroElse(hn::Lt(x, broadcast(-60)), series * hn::BitCast(FloatTag(), power_bits));
}

}  // namespace trainer::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
