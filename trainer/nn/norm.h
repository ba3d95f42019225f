// Layer normalisation with an optional bias, or RMSNorm, as part of a block.
#pragma once

#include <string>

#include "core/arena.h"
#include "trainer/nn/block.h"
#include "trainer/nn/layer_spec.h"

namespace trainer {

// What a norm's forward pass writes.
struct Normalized {
  Normalized(Arena& arena, DType precision, int64_t rows, int64_t width)
      : values(arena.take(precision, rows, width)), stats(arena.take(DType::kF32, rows, 2)) {}

  Tensor values;  // [N, C]
  Tensor stats;   // [N, 2]
};

class Norm {
 public:
  Norm(ParameterTable& table, size_t segment, const std::string& name, int64_t width, const NormSpec& spec);

  void forward(const BlockCall& call, const Tensor& input, const Normalized& output) const;
  // Replaces `branch` with residual + dropout(branch), and normalises that.
  void add_and_forward(const BlockCall& call, const Tensor& residual, const Tensor& branch,
                       const Dropout& dropout, const Normalized& output) const;
  // Leaves the input's gradient, plus the optional `residual_grad`, in `call.grad`.
  void backward(const BlockCall& call, const Tensor& output_grad, const Tensor& input,
                const Normalized& output, const Tensor& residual_grad) const;

 private:
  NormSpec spec_;
  Storage weight_;
  Storage bias_;
};

}  // namespace trainer
