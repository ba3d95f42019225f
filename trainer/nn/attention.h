// Self-attention as a branch: fused query, key and value projections, QK-norm, rotary positions, attention
// itself and the output projection. Tensor parallelism splits it by head.
#pragma once

#include "trainer/nn/branch.h"
#include "trainer/nn/layer_spec.h"
#include "trainer/nn/linear.h"

namespace trainer {

class AttentionBranch final : public Branch {
 public:
  // `epsilon` is that of QK-norm.
  AttentionBranch(ParameterTable& table, const BranchSite& site, const AttentionSpec& spec, float epsilon);

  BranchNeeds needs(const BatchShape& shape) const override;
  void forward_saved(const BlockCall& call, const BranchMemory& memory, const Tensor& input) const override;
  void project(const BlockCall& call, const BranchMemory& memory, const Tensor& output,
               const Tensor& residual) const override;
  Tensor backward(const BlockCall& call, const BranchMemory& memory, const Tensor& input,
                  const Tensor& output_grad) const override;

 private:
  struct Activations;
  struct Gradients;

  // The heads are those of this tensor-parallel rank.
  AttentionShape attention_shape(const BatchShape& shape) const;
  Rotary rotary(const BlockCall& call, const Activations& values) const;
  Attention attention(const BlockCall& call, const Activations& values) const;

  AttentionSpec spec_;
  float epsilon_;
  int64_t width_;
  DType precision_;
  TensorShare share_;
  int64_t cache_tokens_;
  Linear qkv_;
  Storage query_norm_;
  Storage key_norm_;
  Linear output_;
  DropoutMask dropout_;
};

}  // namespace trainer
