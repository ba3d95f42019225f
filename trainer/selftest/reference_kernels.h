// The definitions of core/kernels.h as fp64 loops. They share only the random numbers with the back ends.
#pragma once

#include "core/kernels.h"

namespace trainer::selftest {

// Each operation reads all its inputs before it writes, so any output may alias any input.
class ReferenceKernels : public Kernels {
 public:
  std::string describe() const override { return "plain fp64 loops"; }

  void embedding_forward(const EmbeddingForward& args) override;
  void embedding_backward(const EmbeddingBackward& args) override;
  void norm_forward(const NormForward& args) override;
  void norm_backward(const NormBackward& args) override;
  void linear_forward(const LinearForward& args) override;
  void linear_backward(const LinearBackward& args) override;
  void bias_backward(const Tensor& output_grad, const Tensor& bias_grad) override;
  void gelu_forward(const Tensor& input, const Tensor& output) override;
  void gelu_backward(const Tensor& input, const Tensor& grad, const Tensor& bias_grad) override;
  void dropout(const Tensor& input, const Dropout& dropout, const Tensor& residual,
               const Tensor& output) override;
  void attention_forward(const Attention& args) override;
  void attention_backward(const Attention& args, const Tensor& output_grad, const Tensor& qkv_grad) override;
  void cross_entropy(const CrossEntropy& args) override;
  void add_sum(const Tensor& values, const Tensor& total) override;
  void add_sum_of_squares(const Tensor& values, const Tensor& total) override;
  void adam_update(const AdamUpdate& args) override;
  void fill_normal(const Tensor& output, float mean, float deviation, const RandomKey& key,
                   uint64_t subject) override;
  void cast(const Tensor& input, const Tensor& output) override;
};

}  // namespace trainer::selftest
