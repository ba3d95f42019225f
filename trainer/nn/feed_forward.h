// A feed-forward network as a branch: an up projection, fused with the gate if the activation has one, the
// activation and a down projection. Tensor parallelism splits its hidden width.
#pragma once

#include "trainer/nn/branch.h"
#include "trainer/nn/layer_spec.h"
#include "trainer/nn/linear.h"

namespace trainer {

class FeedForwardBranch final : public Branch {
 public:
  FeedForwardBranch(ParameterTable& table, const BranchSite& site, const FeedForwardSpec& spec);

  BranchNeeds needs(const BatchShape& shape) const override;
  OperandForms input_forms() const override { return up_.input_forms(); }
  void forward_saved(const BlockCall& call, const BranchMemory& memory, const Operand& input) const override;
  void project(const BlockCall& call, const BranchMemory& memory, const Tensor& output,
               const Tensor& residual) const override;
  void recompute_cheap(const BlockCall& call, const BranchMemory& memory) const override;
  Tensor backward(const BlockCall& call, const BranchMemory& memory, const Operand& input,
                  const Tensor& output_grad) const override;

 private:
  struct Activations;
  struct Gradients;

  bool fuses_gelu(const BlockCall& call) const;
  Activations activations(const BlockCall& call, const BranchMemory& memory) const;

  Activation activation_;
  int64_t width_;
  DType precision_;
  TensorShare share_;
  Recompute recompute_;
  bool gelu_epilogue_;
  int64_t hidden_width_;    // F: this rank's width after the activation
  int64_t expanded_width_;  // 2F with gates, and otherwise F
  Linear up_;
  Linear down_;
};

}  // namespace trainer
