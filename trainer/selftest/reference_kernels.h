// The definitions of core/kernels.h as fp64 loops. They share only the random numbers with the back ends.
#pragma once

#include "core/kernels.h"
#include "trainer/selftest/reference_delta_rule.h"
#include "trainer/selftest/reference_experts.h"
#include "trainer/selftest/reference_fp8.h"
#include "trainer/selftest/reference_head.h"
#include "trainer/selftest/reference_speech.h"

namespace trainer::selftest {

// Returns a row's position, counted from the start of its document. Each sample has `length` rows.
inline int64_t position_of(int64_t row, int64_t length, const Tensor& document_starts) {
  return row % length - (document_starts.empty() ? 0 : document_starts.as<const int32_t>()[row]);
}

// Each operation reads all its inputs before it writes, so any output may alias any input.
class ReferenceKernels : public Kernels {
 public:
  std::string describe() const override { return "plain fp64 loops"; }
  HeadKernels& head() override { return head_; }
  SpeechKernels& speech() override { return speech_; }
  DeltaRuleKernels& delta_rule() override { return delta_rule_; }
  ExpertKernels& experts() override { return experts_; }
  Fp8Kernels& fp8() override { return fp8_; }

  void embedding_forward(const EmbeddingForward& args) override;
  void embedding_backward(const EmbeddingBackward& args) override;
  void norm_forward(const NormForward& args) override;
  void norm_backward(const NormBackward& args) override;
  void linear_forward(const LinearForward& args) override;
  void linear_backward(const LinearBackward& args) override;
  void matmul(const Matmul& args) override;
  void dequantize(const Dequantize& args) override;
  void bias_backward(const Tensor& output_grad, const Tensor& bias_grad) override;
  void activation_forward(Activation kind, const Tensor& input, const Tensor& output) override;
  void activation_backward(Activation kind, const Tensor& input, const Tensor& output_grad,
                           const Tensor& input_grad, const Tensor& bias_grad) override;
  void gate_forward(const Gating& args, const Tensor& output) override;
  void gate_backward(const Gating& args, const Tensor& output_grad, const Submatrix& gate_grad,
                     const Submatrix& value_grad) override;
  void scaled_copy(const ScaledCopy& args) override;
  void row_dots(const RowDots& args) override;
  void sharded_norm_forward(const ShardedNorm& args, const Submatrix& output) override;
  void sharded_norm_backward(const ShardedNorm& args, const Submatrix& output_grad, const Tensor& projections,
                             const Submatrix& input_grad, const Tensor& weight_grad) override;
  void add_bias_and_residual(const Tensor& input, const Tensor& bias, const Dropout& dropout,
                             const Tensor& residual, const Tensor& output) override;
  void rotary_forward(const Rotary& args) override;
  void rotary_backward(const Rotary& args, const Tensor& qkv_grad, const Tensor& query_weight_grad,
                       const Tensor& key_weight_grad) override;
  void cached_attention(const CachedAttention& args) override;
  void shard_statistics(const CrossEntropy& args, const Tensor& statistics) override;
  void sharded_cross_entropy(const CrossEntropy& args, const Tensor& all_statistics) override;
  void attention_forward(const Attention& args) override;
  void attention_backward(const Attention& args, const Tensor& output_grad, const Tensor& qkv_grad) override;
  void cross_entropy(const CrossEntropy& args) override;
  void add_sum(const Tensor& values, const Tensor& totals) override;

 private:
  ReferenceHead head_;
  ReferenceSpeech speech_;
  ReferenceDeltaRule delta_rule_;
  ReferenceExperts experts_;
  ReferenceFp8 fp8_{*this};
};

}  // namespace trainer::selftest
