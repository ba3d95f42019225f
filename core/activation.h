// The activations and the logits' soft cap, written once for any number type: a float or a SIMD vector.
#pragma once

#include "core/arithmetic.h"

namespace trainer {

enum class Activation : uint8_t { kGelu, kReluSquared, kSwiGlu };

// GELU has GPT-2's tanh form. (1 + tanh(u)) / 2 is sigmoid(2u), so these are the coefficients of 2u = x *
// (linear + cubic * x^2).
inline constexpr float kGeluLinear = 1.5957691216057308F;
inline constexpr float kGeluCubic = kGeluLinear * 0.044715F;

// `Math` supplies the type `Value`, `Value constant(float)`, `Value sigmoid(Value)` and
// `Value rectify(Value)`, which turns negative numbers, but no NaN, into 0.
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

// The activations of one operand.
template <Activation kKind, typename Math, typename Value = typename Math::Value>
TRAINER_HOST_DEVICE inline __attribute__((always_inline)) Value activate(Value x) {
  if constexpr (kKind == Activation::kGelu) {
    return gelu<Math>(x);
  } else {
    return Math::rectify(x) * Math::rectify(x);
  }
}

template <Activation kKind, typename Math, typename Value = typename Math::Value>
TRAINER_HOST_DEVICE inline __attribute__((always_inline)) Value activation_slope(Value x) {
  if constexpr (kKind == Activation::kGelu) {
    return gelu_slope<Math>(x);
  } else {
    return Math::constant(2.0F) * Math::rectify(x);
  }
}

// SwiGLU is silu(gate) * up.
template <typename Math, typename Value = typename Math::Value>
TRAINER_HOST_DEVICE inline __attribute__((always_inline)) Value silu(Value x) {
  return x * Math::sigmoid(x);
}

template <typename Math, typename Value = typename Math::Value>
TRAINER_HOST_DEVICE inline __attribute__((always_inline)) Value silu_slope(Value x) {
  const Value gate = Math::sigmoid(x);
  return gate + x * gate * (Math::constant(1.0F) - gate);
}

// cap * tanh(x / cap), as cap * (2 * sigmoid(2x / cap) - 1).
class SoftCap {
 public:
  // A cap of 0 turns capping off.
  explicit SoftCap(float cap) : cap_(cap), inverse_(cap > 0 ? 1 / cap : 0) {}

  TRAINER_HOST_DEVICE bool active() const { return cap_ > 0; }

  template <typename Math, typename Value = typename Math::Value>
  TRAINER_HOST_DEVICE inline __attribute__((always_inline)) Value apply(Value x) const {
    return Math::constant(2 * cap_) * Math::sigmoid(x * Math::constant(2 * inverse_)) - Math::constant(cap_);
  }

  // Returns the cap's derivative, computed from the result of `apply`.
  template <typename Math, typename Value = typename Math::Value>
  TRAINER_HOST_DEVICE inline __attribute__((always_inline)) Value slope(Value capped) const {
    const Value share = capped * Math::constant(inverse_);
    return Math::constant(1.0F) - share * share;
  }

 private:
  float cap_;
  float inverse_;
};

}  // namespace trainer
