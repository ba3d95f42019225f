// Muon's Newton-Schulz iteration. Each matrix is put together whole on every rank that holds a piece of it.
#pragma once

#include "optim/context.h"
#include "optim/update_plan.h"

namespace trainer {

class Orthogonalizer {
 public:
  // It takes no memory unless a family needs it. The plan must outlive it.
  Orthogonalizer(Arena& arena, const UpdatePlan& plan, DType precision);

  int64_t elements() const { return elements_; }
  // Replaces the family's directions, which stand in `gradients`.
  void run(const UpdateContext& context, const Family& family, const Tensor& gradients) const;

 private:
  // `matrix` has no more rows than columns.
  void iterate(const UpdateContext& context, const NewtonSchulz& settings, const Tensor& matrix) const;

  const UpdatePlan& plan_;
  int64_t elements_ = 0;
  std::array<Tensor, 3> matrices_;
  std::array<Tensor, 4> squares_;
};

}  // namespace trainer
