// Attention on tensor cores through cuDNN, with the batch split to fit the workspace.
#pragma once

#include <memory>
#include <string>

#include "core/kernels.h"
#include "cuda/cudnn_graphs.h"
#include "cuda/gpu.h"

namespace trainer::cuda {

// The tensors of `Attention`, in cuDNN's terms.
GraphSpec graph_spec(const AttentionShape& shape, DType dtype, bool deterministic);

class FusedAttention {
 public:
  // Why cuDNN is not to be tried; empty if it is.
  static std::string obstacle(const Gpu& gpu, const KernelLimits& limits);
  // An estimate, since only a built graph knows.
  static int64_t workspace_bytes(const Gpu& gpu, const KernelLimits& limits);

  // Throws if cuDNN refuses, or if one sample needs more than the queue's workspace.
  FusedAttention(const Queue& queue, const KernelLimits& limits);

  std::string describe() const;
  bool accepts(const Attention& args, const Tensor& output_grad = {}, const Tensor& qkv_grad = {}) const;
  void forward(const Attention& args);
  void backward(const Attention& args, const Tensor& output_grad, const Tensor& qkv_grad);

 private:
  GraphOperands operands_from(int64_t sample, const Attention& args, const Tensor& output_grad,
                              const Tensor& qkv_grad) const;

  Queue queue_;
  AttentionShape shape_;
  DType precision_;
  int64_t samples_per_call_ = 0;
  std::unique_ptr<AttentionGraphs> graphs_;
};

}  // namespace trainer::cuda
