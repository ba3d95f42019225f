// Every rule that the back ends are compiled for: the optimizers', and three that only move weights about.
#pragma once

#include <variant>

#include "core/update/tensor_rules.h"

namespace trainer {

// Rounds the master weights into those that the model reads.
struct CastToWeights : Rule {
  static constexpr bool kWritesMaster = false;

  TRAINER_HOST_DEVICE void update(const auto& /*tensor*/, auto& /*element*/) const {}
};

// Leaves a share of the master weights in place of the gradients, for ranks to sum.
struct ScaleForAverage : Rule {
  static constexpr bool kWritesGradient = true;
  static constexpr bool kWritesMaster = false;
  static constexpr bool kWritesWeights = false;

  float share = 1;

  TRAINER_HOST_DEVICE void update(const auto& /*tensor*/, auto& e) const { e.gradient = share * e.weight; }
};

// Takes the weights from the gradient buffer, either for good or only for the model to read.
template <bool kForGood>
struct LoadAverage : Rule {
  static constexpr bool kUnscales = false;
  static constexpr bool kWritesMaster = kForGood;

  TRAINER_HOST_DEVICE void update(const auto& /*tensor*/, auto& e) const { e.weight = e.gradient; }
};

using UpdateRule = std::variant<CastToWeights, ScaleForAverage, LoadAverage<false>, LoadAverage<true>,
                                SgdRule, AdamRule<false>, AdamRule<true>, AdadeltaRule, AdamaxRule,
                                AdagradRule, RmspropRule, RpropRule, AdanRule, NovogradRule, LambRule,
                                AdafactorRule<false>, AdafactorRule<true>, MuonDirectionRule, MuonStepRule>;

}  // namespace trainer
