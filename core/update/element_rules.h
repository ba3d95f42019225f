// The update rules that treat each element by itself. docs/optimizers.md gives their formulas.
#pragma once

#include "core/update/rule.h"

namespace trainer {

struct SgdRule : Rule {
  static constexpr int kSlots = 1;

  Average momentum;
  bool nesterov = false;

  TRAINER_HOST_DEVICE void update(const auto& t, auto& e) const {
    const auto gradient = e.gradient + t.decay * e.weight;
    const auto velocity = momentum(e.state[0], gradient);
    e.weight -= t.rate * (nesterov ? gradient + momentum.keep * velocity : velocity);
  }
};

struct AdamMoments {
  Average first;
  Average second;
  float inverse_bias1 = 1;       // 1 / (1 - beta1^t)
  float inverse_root_bias2 = 1;  // 1 / sqrt(1 - beta2^t)
  float epsilon = 0;
  float l2 = 0;  // 1 if weight decay joins the gradient, and 0 if it joins the direction.

  template <bool kAmsGrad = false>
  TRAINER_HOST_DEVICE auto direction(const auto& t, auto& e) const {
    const auto decay = t.decay * e.weight;
    const auto gradient = e.gradient + l2 * decay;
    const auto mean = first(e.state[0], gradient);
    auto square = second(e.state[1], gradient * gradient);
    if constexpr (kAmsGrad) square = e.state[2] = larger(e.state[2], square);
    return inverse_bias1 * mean / (root(square) * inverse_root_bias2 + epsilon) + (1 - l2) * decay;
  }
};

template <bool kAmsGrad>
struct AdamRule : Rule {
  static constexpr int kSlots = kAmsGrad ? 3 : 2;

  AdamMoments moments;

  TRAINER_HOST_DEVICE void update(const auto& t, auto& e) const {
    e.weight -= t.rate * moments.template direction<kAmsGrad>(t, e);
  }
};

struct AdadeltaRule : Rule {
  static constexpr int kSlots = 2;

  Average average;
  float epsilon = 0;

  TRAINER_HOST_DEVICE void update(const auto& t, auto& e) const {
    const auto gradient = e.gradient + t.decay * e.weight;
    const auto square = average(e.state[0], gradient * gradient);
    const auto delta = gradient * root(e.state[1] + epsilon) / root(square + epsilon);
    average(e.state[1], delta * delta);
    e.weight -= t.rate * delta;
  }
};

struct AdamaxRule : Rule {
  static constexpr int kSlots = 2;

  Average first;
  float beta2 = 0;
  float inverse_bias1 = 1;
  float epsilon = 0;

  TRAINER_HOST_DEVICE void update(const auto& t, auto& e) const {
    const auto gradient = e.gradient + t.decay * e.weight;
    e.state[1] = larger(beta2 * e.state[1], larger(gradient, -gradient) + epsilon);
    e.weight -= t.rate * inverse_bias1 * first(e.state[0], gradient) / e.state[1];
  }
};

struct AdagradRule : Rule {
  static constexpr int kSlots = 1;

  float rate_factor = 1;
  float start = 0;  // The accumulator's initial value at the first update, and 0 after it.
  float epsilon = 0;

  TRAINER_HOST_DEVICE void update(const auto& t, auto& e) const {
    const auto gradient = e.gradient + t.decay * e.weight;
    e.state[0] += start + gradient * gradient;
    e.weight -= t.rate * rate_factor * gradient / (root(e.state[0]) + epsilon);
  }
};

struct RmspropRule : Rule {
  static constexpr int kSlots = 3;

  Average square;
  Average center;  // The gradient's average, which is only updated in centered mode.
  float momentum = 0;
  float epsilon = 0;

  TRAINER_HOST_DEVICE void update(const auto& t, auto& e) const {
    const auto gradient = e.gradient + t.decay * e.weight;
    const auto mean = center(e.state[2], gradient);
    // Rounding can leave a steady gradient's variance below zero.
    const auto variance = larger(square(e.state[0], gradient * gradient) - mean * mean, 0);
    e.state[1] = momentum * e.state[1] + gradient / (root(variance) + epsilon);
    e.weight -= t.rate * e.state[1];
  }
};

struct RpropRule : Rule {
  static constexpr int kSlots = 2;

  float shrink = 1;
  float grow = 1;
  float least = 0;
  float most = 0;
  bool first = false;

  TRAINER_HOST_DEVICE void update(const auto& t, auto& e) const {
    const auto sign = [](auto value) { return value > 0 ? 1.0F : value < 0 ? -1.0F : 0.0F; };
    const float turn = sign(e.gradient) * sign(e.state[0]);
    const auto size = (first ? t.rate : e.state[1]) * (turn > 0 ? grow : turn < 0 ? shrink : 1.0F);
    e.state[0] = turn < 0 ? 0 : e.gradient;
    e.state[1] = smaller(larger(size, least), most);
    e.weight -= e.state[1] * sign(e.state[0]);
  }
};

struct AdanRule : Rule {
  static constexpr int kSlots = 4;

  Average first;
  Average difference;
  Average second;
  float inverse_bias1 = 1;
  float inverse_bias2 = 1;
  float inverse_root_bias3 = 1;
  float epsilon = 0;
  float has_previous = 0;  // 0 at the first update, then 1.
  bool proximal = true;

  TRAINER_HOST_DEVICE void update(const auto& t, auto& e) const {
    const auto change = has_previous * (e.gradient - e.state[3]);
    const auto ahead = e.gradient + difference.keep * change;
    const auto mean = inverse_bias1 * first(e.state[0], e.gradient) +
                      difference.keep * inverse_bias2 * difference(e.state[1], change);
    const auto step =
        t.rate * mean / (root(second(e.state[2], ahead * ahead)) * inverse_root_bias3 + epsilon);
    const auto decay = t.rate * t.decay;
    e.state[3] = e.gradient;
    // (w - step) / (1 + decay), in a form that keeps a decay below fp32's precision.
    e.weight -= (step + decay * e.weight) / (proximal ? 1 + decay : 1);
  }
};

}  // namespace trainer
