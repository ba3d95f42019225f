// GELU in GPT-2's tanh form, written once for any number type: a float or a SIMD vector.
#pragma once

#include "core/arithmetic.h"

namespace trainer {

// (1 + tanh(u)) / 2 is sigmoid(2u), so these are the coefficients of 2u = x * (linear + cubic * x^2).
inline constexpr float kGeluLinear = 1.5957691216057308F;
inline constexpr float kGeluCubic = kGeluLinear * 0.044715F;

// `Math` supplies the type `Value`, `Value constant(float)` and `Value sigmoid(Value)`.
template <typename Math, typename Value = typename Math::Value>
TRAINER_HOST_DEVICE inline __attribute__((always_inline)) Value gelu(Value x) {
  return x * Math::sigmoid(x * (Math::constant(kGeluLinear) + Math::constant(kGeluCubic) * x * x));
}

template <typename Math, typename Value = typename Math::Value>
TRAINER_HOST_DEVICE inline __attribute__((always_inline)) Value gelu_slope(Value x) {
  const Value square = x * x;
  const Value gate = Math::sigmoid(x * (Math::constant(kGeluLinear) + Math::constant(kGeluCubic) * square));
  const Value inner_slope = Math::constant(kGeluLinear) + Math::constant(3.0F * kGeluCubic) * square;
  return gate + x * gate * (Math::constant(1.0F) - gate) * inner_slope;
}

}  // namespace trainer
