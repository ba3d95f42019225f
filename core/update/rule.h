// What an optimizer's update rule sees and may do. Both back ends instantiate the rules, in fp32.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/arithmetic.h"

namespace trainer {

inline constexpr int kStateSlots = 4;
inline constexpr int kTermsPerMeasure = 2;
inline constexpr int kMostMeasures = 2;
inline constexpr int kTensorScalars = 2;

// One logical tensor, however it is spread over ranks.
template <typename Real>
struct TensorValues {
  Real rate = 0;
  Real decay = 0;
  Real rows = 1;
  Real columns = 1;
  // The sums of `Element::terms`, as far as they have been measured.
  Real sums[kMostMeasures * kTermsPerMeasure] = {};
  Real scalars[kTensorScalars] = {};  // State that lasts from step to step.
  Real factor = 1;                    // For `prepare` to pass on to `update`.
};

template <typename Real>
struct Element {
  Real gradient = 0;
  Real weight = 0;
  Real state[kStateSlots] = {};  // A slot that the optimizer does not keep reads as 0.
  // Only a factored rule has a row factor and a column factor.
  Real row_factor = 0;
  Real column_factor = 0;
  Real terms[kMostMeasures * kTermsPerMeasure] = {};
};

// A rule holds its settings, overrides what it needs of this, and adds
//   void update(const auto& tensor, auto& element) const;
// Measure m runs `prepare` and `update`, keeps nothing, and sums terms 2m and 2m + 1 over each logical
// tensor. After the measures, one last pass runs the same two functions and keeps the results.
struct Rule {
  static constexpr int kSlots = 0;
  static constexpr bool kMeasures = false;
  static constexpr bool kFactored = false;
  static constexpr bool kUnscales = true;  // Whether the gradient arrives unscaled and clipped, or as stored.
  static constexpr bool kWritesGradient = false;
  static constexpr bool kWritesMaster = true;
  // Whether the rule writes the copy of the weights that the model reads.
  static constexpr bool kWritesWeights = true;

  int measures() const { return 0; }
  TRAINER_HOST_DEVICE void prepare(auto& /*tensor*/) const {}
};

TRAINER_HOST_DEVICE inline float root(float value) { return sqrtf(value); }
TRAINER_HOST_DEVICE inline double root(double value) { return sqrt(value); }

template <typename Real>
TRAINER_HOST_DEVICE Real larger(Real a, decltype(a) b) {
  return a < b ? b : a;
}

template <typename Real>
TRAINER_HOST_DEVICE Real smaller(Real a, decltype(a) b) {
  return b < a ? b : a;
}

// An exponential moving average. Its two weights are derived apart, since 1 - 0.999 is poor in fp32.
struct Average {
  Average() = default;
  explicit Average(double beta) : Average(beta, 1 - beta) {}
  Average(double old_weight, double new_weight)
      : keep(static_cast<float>(old_weight)), take(static_cast<float>(new_weight)) {}

  template <typename Real>
  TRAINER_HOST_DEVICE Real operator()(Real& state, Real value) const {
    return state = keep * state + take * value;
  }

  float keep = 0;
  float take = 1;
};

}  // namespace trainer
