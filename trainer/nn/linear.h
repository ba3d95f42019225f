// A matmul with an optional bias and optional adapters, as part of a block. A tensor group splits one that
// reads the residual stream by its rows, and one that writes to it by its columns.
#pragma once

#include "trainer/nn/adapters.h"
#include "trainer/nn/linear_matmuls.h"
#include "trainer/nn/operand.h"

namespace trainer {

// Runs both matmuls of the backward pass for a weight that is split by rows, so that `args.input_grad` is
// this rank's term of `own_input_grad`. The sum over ranks overlaps the weight gradient's matmul, which is
// the first to need the gather of `args.input`.
void backward_into_sum(const BlockCall& call, const LinearMatmuls& matmuls, const LinearBackward& args,
                       const Tensor& own_input_grad, const LinearMatmuls::Rounded& rounded = {});

// Returns a stored matrix in the training precision. A quantized one is expanded into the call's
// `linear_scratch`, of which it takes `expanded_bytes`.
Tensor expanded_weight(const BlockCall& call, const Storage& weight, DType precision);
int64_t expanded_bytes(const Storage& weight, DType precision);

class Linear {
 public:
  Linear(ParameterTable& table, size_t segment, const LinearSpec& spec);

  // The bytes of `BlockCall::linear_scratch` that its calls use.
  int64_t scratch_bytes(const BatchShape& shape) const;

  OperandForms input_forms() const;
  // These are for `backward_without_bias` of a layer that reads the residual stream. `sums_bias` says whether
  // the caller can sum the bias gradient without the values.
  OperandForms gradient_forms(bool sums_bias) const;

  void forward(const BlockCall& call, const Operand& input, const Tensor& output,
               const Tensor& residual = {}) const;
  void backward(const BlockCall& call, const Tensor& output_grad, const Operand& input,
                const Tensor& input_grad) const;

  // `bias_grad` and `backward_without_bias` serve a caller that folds the bias gradient into its own pass
  // over the output's gradient.
  Tensor bias_grad(const BlockCall& call) const { return call.gradient(bias_); }
  void backward_without_bias(const BlockCall& call, const Operand& output_grad, const Operand& input,
                             const Tensor& input_grad) const;

  // Whether a pass is one call of the kernels. Only then can the next two take GELU into it (core/kernels.h).
  bool is_one_call(const BlockCall& call) const {
    return !call.group.is_split() && weight_.trainable && adapters_.empty() && !uses_fp8(call);
  }
  void forward_with_gelu(const BlockCall& call, const Tensor& input, const Tensor& output,
                         const Tensor& gelu) const;
  void backward_through_gelu(const BlockCall& call, const Tensor& output_grad, const Tensor& input,
                             const Tensor& gelu_input, const Tensor& gelu_input_grad) const;

 private:
  struct RoundedWeight;

  Tensor weight(const BlockCall& call) const { return expanded_weight(call, weight_, precision_); }
  // Only training uses FP8, so that a validation loss is that of the model as it is exported.
  bool uses_fp8(const BlockCall& call) const { return fp8_ && call.training(); }
  // Adapters add to all rows at once, so their layers leave the collectives whole.
  bool runs_in_parts(const BlockCall& call) const { return call.group.overlaps() && adapters_.empty(); }
  LinearMatmuls matmuls(const BlockCall& call, const Tensor& weight, bool transposed) const;
  void forward_from_stream(const BlockCall& call, const Operand& input, LinearForward args) const;
  void forward_into_stream(const BlockCall& call, const Operand& input, const LinearForward& args) const;

  Split split_;
  DType precision_;
  bool fp8_ = false;
  bool gathers_input_;  // Whether the input holds only this rank's share of the rows.
  Storage weight_;
  Storage bias_;
  Adapters adapters_;
};

}  // namespace trainer
