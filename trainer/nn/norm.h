// Layer normalisation with an optional bias, or RMSNorm, as part of a block.
#pragma once

#include <string>

#include "core/arena.h"
#include "trainer/nn/block.h"
#include "trainer/nn/layer_spec.h"
#include "trainer/nn/operand.h"

namespace trainer {

// What a norm's forward pass writes.
struct Normalized : Operand {
  Normalized() = default;
  Normalized(Arena& kept, const Operand& output)
      : Operand(output), stats(kept.take(DType::kF32, output.values.rows, 2)) {}
  Normalized(Arena& kept, DType precision, int64_t rows, int64_t width)
      : Normalized(kept, kept.take(precision, rows, width)) {}

  Tensor stats;  // [N, 2]
};

class Norm {
 public:
  // A row of the input is a row of the residual stream, or else one head of one token.
  enum class Rows : uint8_t { kStream, kHeads };

  Norm(ParameterTable& table, size_t segment, const std::string& name, int64_t width, const NormSpec& spec,
       Rows rows = Rows::kStream);

  void forward(const BlockCall& call, const Tensor& input, const Normalized& output) const;
  // Replaces `branch` with residual + dropout(branch), and normalises that.
  void add_and_forward(const BlockCall& call, const Tensor& residual, const Tensor& branch,
                       const Dropout& dropout, const Normalized& output) const;
  // Leaves the input's gradient, plus the optional `residual_grad`, in `input_grad`. It reads only the
  // statistics of `output`.
  void backward(const BlockCall& call, const Tensor& output_grad, const Tensor& input,
                const Normalized& output, const Tensor& input_grad, const Tensor& residual_grad = {}) const;

 private:
  NormSpec spec_;
  Storage weight_;
  Storage bias_;
};

}  // namespace trainer
