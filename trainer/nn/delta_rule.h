// The gated delta rule as a branch: one fused projection, a causal convolution, the recurrence, a gated norm
// of each head and the output projection. Tensor parallelism splits it by key head.
#pragma once

#include "core/delta_rule_kernels.h"
#include "trainer/nn/branch.h"
#include "trainer/nn/linear.h"
#include "trainer/nn/norm.h"

namespace trainer {

class DeltaRuleBranch final : public Branch {
 public:
  DeltaRuleBranch(ParameterTable& table, const BranchSite& site, const DeltaRuleSpec& spec, float epsilon);

  BranchNeeds needs(const BatchShape& shape) const override;
  OperandForms input_forms() const override { return input_.input_forms(); }
  void forward_saved(const BlockCall& call, const BranchMemory& memory, const Operand& input) const override;
  void project(const BlockCall& call, const BranchMemory& memory, const Tensor& output,
               const Tensor& residual) const override;
  void recompute_cheap(const BlockCall& call, const BranchMemory& memory) const override;
  Tensor backward(const BlockCall& call, const BranchMemory& memory, const Operand& input,
                  const Tensor& output_grad) const override;

 private:
  struct Projected;
  struct Activations;
  struct Scratch;
  struct Cache;

  // The heads are those of this tensor-parallel rank.
  DeltaRuleShape rule_shape(const BatchShape& shape) const;
  CausalConvolution convolution(const BlockCall& call, const Activations& values) const;
  DeltaRule rule(const BlockCall& call, const Activations& values, const Scratch& scratch) const;
  void normalize_and_gate(const BlockCall& call, const Activations& values) const;

  DeltaRuleSpec spec_;
  int64_t width_;
  DType precision_;
  TensorShare share_;
  int64_t cache_slots_;
  Linear input_;
  Storage convolution_;
  Storage a_log_;
  Storage dt_bias_;
  Norm norm_;
  Linear output_;
};

}  // namespace trainer
