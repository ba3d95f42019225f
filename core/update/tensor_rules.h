// The update rules that need statistics of a whole logical tensor. docs/optimizers.md gives their formulas.
#pragma once

#include "core/update/element_rules.h"

namespace trainer {

struct NovogradRule : Rule {
  static constexpr int kSlots = 1;
  static constexpr bool kMeasures = true;

  Average first;
  Average second;
  float epsilon = 0;
  float luc_trust = 0;
  float luc_epsilon = 0;
  bool amsgrad = false;
  bool luc = false;

  int measures() const { return luc ? 2 : 1; }

  TRAINER_HOST_DEVICE void prepare(auto& t) const {
    t.scalars[0] = t.scalars[0] == 0 ? t.sums[0] : second(t.scalars[0], t.sums[0]);
    t.scalars[1] = larger(t.scalars[1], t.scalars[0]);
    t.factor = 1 / (root(amsgrad ? t.scalars[1] : t.scalars[0]) + epsilon);
    // A tensor of zeros would otherwise never move.
    if (luc && t.sums[2] > 0) {
      t.rate = smaller(t.rate, luc_trust * root(t.sums[2]) / (root(t.sums[3]) + luc_epsilon));
    }
  }

  TRAINER_HOST_DEVICE void update(const auto& t, auto& e) const {
    const auto velocity = first(e.state[0], e.gradient * t.factor + t.decay * e.weight);
    e.terms[0] = e.gradient * e.gradient;
    e.terms[2] = e.weight * e.weight;
    e.terms[3] = velocity * velocity;
    e.weight -= t.rate * velocity;
  }
};

struct LambRule : Rule {
  static constexpr int kSlots = 2;
  static constexpr bool kMeasures = true;

  AdamMoments moments;
  bool always_adapts = false;

  int measures() const { return 1; }

  TRAINER_HOST_DEVICE void prepare(auto& t) const {
    if ((always_adapts || t.decay != 0) && t.sums[0] > 0 && t.sums[1] > 0) {
      t.rate *= root(t.sums[0]) / root(t.sums[1]);
    }
  }

  TRAINER_HOST_DEVICE void update(const auto& t, auto& e) const {
    const auto direction = moments.direction(t, e);
    e.terms[0] = e.weight * e.weight;
    e.terms[1] = direction * direction;
    e.weight -= t.rate * direction;
  }
};

// For a matrix, the second moment is a row's factor times a column's, and scalar 0 is the mean row factor.
template <bool kMatrix>
struct AdafactorRule : Rule {
  static constexpr int kSlots = kMatrix ? 1 : 2;
  static constexpr bool kMeasures = true;
  static constexpr bool kFactored = kMatrix;

  Average first;
  Average second;
  float square_epsilon = 0;
  float scale_epsilon = 0;
  float clip_threshold = 1;
  bool scale_parameter = false;

  int measures() const { return 1; }

  TRAINER_HOST_DEVICE void prepare(auto& t) const {
    const auto size = t.rows * t.columns;
    if (scale_parameter) t.rate *= larger(root(t.sums[0] / size), scale_epsilon);
    t.factor = t.rate / larger(root(t.sums[1] / size) / clip_threshold, 1);
  }

  TRAINER_HOST_DEVICE void update(const auto& t, auto& e) const {
    auto direction = e.gradient;
    if constexpr (kMatrix) {
      direction /= root(e.row_factor / t.scalars[0]) * root(e.column_factor);
    } else {
      direction /= root(second(e.state[1], e.gradient * e.gradient + square_epsilon));
    }
    e.terms[0] = e.weight * e.weight;
    e.terms[1] = direction * direction;
    e.weight -= t.rate * t.decay * e.weight + first(e.state[0], t.factor * direction);
  }
};

// Muon's first half leaves the momentum's direction, of norm 1, in place of the gradient.
struct MuonDirectionRule : Rule {
  static constexpr int kSlots = 1;
  static constexpr bool kMeasures = true;
  static constexpr bool kWritesGradient = true;
  static constexpr bool kWritesMaster = false;
  static constexpr bool kWritesWeights = false;

  Average momentum;
  float epsilon = 0;
  bool nesterov = true;

  int measures() const { return 1; }

  TRAINER_HOST_DEVICE void prepare(auto& t) const { t.factor = 1 / larger(root(t.sums[0]), epsilon); }

  TRAINER_HOST_DEVICE void update(const auto& t, auto& e) const {
    auto direction = momentum(e.state[0], e.gradient);
    if (nesterov) momentum(direction, e.gradient);
    e.terms[0] = direction * direction;
    e.gradient = t.factor * direction;
  }
};

// Muon's second half finds the orthogonalised direction in place of the gradient.
struct MuonStepRule : Rule {
  static constexpr bool kUnscales = false;

  bool match_adamw = false;

  TRAINER_HOST_DEVICE void prepare(auto& t) const {
    t.factor = match_adamw ? 0.2F * root(larger(t.rows, t.columns)) : root(larger(t.rows / t.columns, 1));
  }

  TRAINER_HOST_DEVICE void update(const auto& t, auto& e) const {
    e.weight -= t.rate * (t.decay * e.weight + t.factor * e.gradient);
  }
};

}  // namespace trainer
