// Self-attention as a branch: fused query, key and value projections, QK-norm, rotary positions, attention
// itself, an optional gate and the output projection. Tensor parallelism splits it by head, and context
// parallelism splits those heads again for attention itself.
#pragma once

#include <array>

#include "trainer/nn/branch.h"
#include "trainer/nn/layer_spec.h"
#include "trainer/nn/linear.h"

namespace trainer {

class AttentionBranch final : public Branch {
 public:
  // QK-norm takes its epsilon and its gain's offset from `norm`.
  AttentionBranch(ParameterTable& table, const BranchSite& site, const AttentionSpec& spec,
                  const NormSpec& norm);

  BranchNeeds needs(const BatchShape& shape) const override;
  OperandForms input_forms() const override { return qkv_.input_forms(); }
  void forward_saved(const BlockCall& call, const BranchMemory& memory, const Operand& input) const override;
  void project(const BlockCall& call, const BranchMemory& memory, const Tensor& output,
               const Tensor& residual) const override;
  void recompute_cheap(const BlockCall& call, const BranchMemory& memory) const override;
  Tensor backward(const BlockCall& call, const BranchMemory& memory, const Operand& input,
                  const Tensor& output_grad) const override;

 private:
  struct Activations;
  struct Scratch;

  // The heads that this tensor-parallel rank projects.
  AttentionShape projected_heads() const;
  // The heads of those that this context-parallel rank attends with.
  AttentionShape attention_shape(const BatchShape& shape) const;
  // Whether the projection's output differs from attention's input, in its layout or by a norm.
  bool rearranges() const { return spec_.output_gate || spec_.qk_norm == QkNorm::kAllHeads; }
  bool uses_rotary_kernel() const {
    return !spec_.rotary.frequencies.empty() || spec_.qk_norm == QkNorm::kEachHead;
  }
  // Returns the queries, the keys and the values of the projection's output or of attention's input.
  std::array<Submatrix, 3> parts_of(const Tensor& matrix) const;
  Submatrix gates_of(const Tensor& projected) const;
  // `part` is 0 for the queries and 1 for the keys.
  ShardedNorm norm_over_heads(const BlockCall& call, const Activations& values, int part) const;
  void rearrange(const BlockCall& call, const Activations& values, const Tensor& qkv) const;
  void rearrange_back(const BlockCall& call, const Activations& values, const Scratch& grads) const;
  Rotary rotary(const BlockCall& call, const Activations& values) const;
  Attention attention(const BlockCall& call, const Activations& values) const;
  void decode(const BlockCall& call, const Activations& values, const Tensor& cache) const;

  AttentionSpec spec_;
  NormSpec norm_;
  int64_t width_;
  DType precision_;
  TensorShare share_;
  int64_t cache_tokens_;
  int64_t cache_slots_;
  Linear qkv_;
  std::array<Storage, 2> qk_norms_;
  Linear output_;
  DropoutMask dropout_;
};

}  // namespace trainer
