#include "cpu/kernels.h"

#include <fmt/format.h>

#include <algorithm>

#include "cpu/delta_rule.h"
#include "cpu/experts.h"
#include "cpu/fp8.h"
#include "cpu/head.h"
#include "cpu/matmul.h"
#include "cpu/operations.h"
#include "cpu/speech.h"
#include "cpu/vectors.h"

namespace trainer::cpu {
namespace {

Team::Size team_size(int threads, const KernelLimits& limits) {
  return {.threads = threads,
          .scratch_bytes = std::max(
              {row_scratch_bytes(limits), linear_scratch_bytes(limits), attention_scratch_bytes(limits)}),
          .max_width = limits.max_width};
}

class CpuKernels final : public Kernels {
 public:
  CpuKernels(const Team& team, DType precision) : team_(team), precision_(precision) {}

  std::string describe() const override {
    const bool widens = precision_ != DType::kF32 && !has_16_bit_matmul(precision_);
    return fmt::format("{} matmuls{}, tiled attention, {} vectors", gemm_library(),
                       widens ? " on tiles widened to fp32" : "", instruction_set());
  }

  HeadKernels& head() override { return head_; }
  SpeechKernels& speech() override { return speech_; }
  DeltaRuleKernels& delta_rule() override { return delta_rule_; }
  ExpertKernels& experts() override { return experts_; }
  Fp8Kernels& fp8() override { return fp8_; }

  void embedding_forward(const EmbeddingForward& args) override { cpu::embedding_forward(team_, args); }
  void embedding_backward(const EmbeddingBackward& args) override { cpu::embedding_backward(team_, args); }
  void norm_forward(const NormForward& args) override { cpu::norm_forward(team_, args); }
  void norm_backward(const NormBackward& args) override { cpu::norm_backward(team_, args); }
  void linear_forward(const LinearForward& args) override {
    cpu::linear_forward(team_, args);
    if (!args.gelu.empty()) cpu::activation_forward(team_, Activation::kGelu, args.output, args.gelu);
  }
  void linear_backward(const LinearBackward& args) override {
    cpu::linear_backward(team_, args);
    if (!args.gelu_input.empty())
      cpu::activation_backward(team_, Activation::kGelu, args.gelu_input, args.input_grad, args.input_grad,
                               {});
  }
  void matmul(const Matmul& args) override { cpu::matmul(team_, args); }
  void dequantize(const Dequantize& args) override { cpu::dequantize(team_, args); }
  void bias_backward(const Tensor& output_grad, const Tensor& bias_grad) override {
    cpu::bias_backward(team_, output_grad, bias_grad);
  }
  void activation_forward(Activation kind, const Tensor& input, const Tensor& output) override {
    cpu::activation_forward(team_, kind, input, output);
  }
  void activation_backward(Activation kind, const Tensor& input, const Tensor& output_grad,
                           const Tensor& input_grad, const Tensor& bias_grad) override {
    cpu::activation_backward(team_, kind, input, output_grad, input_grad, bias_grad);
  }
  void gate_forward(const Gating& args, const Tensor& output) override {
    cpu::gate_forward(team_, args, output);
  }
  void gate_backward(const Gating& args, const Tensor& output_grad, const Submatrix& gate_grad,
                     const Submatrix& value_grad) override {
    cpu::gate_backward(team_, args, output_grad, gate_grad, value_grad);
  }
  void scaled_copy(const ScaledCopy& args) override { cpu::scaled_copy(team_, args); }
  void row_dots(const RowDots& args) override { cpu::row_dots(team_, args); }
  void sharded_norm_forward(const ShardedNorm& args, const Submatrix& output) override {
    cpu::sharded_norm_forward(team_, args, output);
  }
  void sharded_norm_backward(const ShardedNorm& args, const Submatrix& output_grad, const Tensor& projections,
                             const Submatrix& input_grad, const Tensor& weight_grad) override {
    cpu::sharded_norm_backward(team_, args, output_grad, projections, input_grad, weight_grad);
  }
  void add_bias_and_residual(const Tensor& input, const Tensor& bias, const Dropout& dropout,
                             const Tensor& residual, const Tensor& output) override {
    cpu::add_bias_and_residual(team_, input, bias, dropout, residual, output);
  }
  void rotary_forward(const Rotary& args) override { cpu::rotary_forward(team_, args); }
  void rotary_backward(const Rotary& args, const Tensor& qkv_grad, const Tensor& query_weight_grad,
                       const Tensor& key_weight_grad) override {
    cpu::rotary_backward(team_, args, qkv_grad, query_weight_grad, key_weight_grad);
  }
  void cached_attention(const CachedAttention& args) override { cpu::cached_attention(team_, args); }
  void shard_statistics(const CrossEntropy& args, const Tensor& statistics) override {
    cpu::shard_statistics(team_, args, statistics);
  }
  void sharded_cross_entropy(const CrossEntropy& args, const Tensor& all_statistics) override {
    cpu::sharded_cross_entropy(team_, args, all_statistics);
  }
  void attention_forward(const Attention& args) override { cpu::attention_forward(team_, args); }
  void attention_backward(const Attention& args, const Tensor& output_grad, const Tensor& qkv_grad) override {
    cpu::attention_backward(team_, args, output_grad, qkv_grad);
  }
  void cross_entropy(const CrossEntropy& args) override { cpu::cross_entropy(team_, args); }
  void add_sum(const Tensor& values, const Tensor& totals) override { cpu::add_sum(team_, values, totals); }

 private:
  Team team_;
  DType precision_;
  HeadOperations head_{team_};
  Speech speech_{team_};
  GatedDeltaRule delta_rule_{team_};
  Experts experts_{team_};
  EmulatedFp8 fp8_{*this, team_};
};

}  // namespace

int64_t workspace_bytes(int threads, const KernelLimits& limits) {
  return layout_bytes<Team>(team_size(threads, limits));
}

std::unique_ptr<Kernels> create_kernels(int threads, const Tensor& workspace, const KernelLimits& limits) {
  return std::make_unique<CpuKernels>(lay_out<Team>(workspace, team_size(threads, limits)), limits.precision);
}

}  // namespace trainer::cpu
