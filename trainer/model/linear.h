// A matmul with an optional bias, as part of a block. A tensor group splits one that reads the
// residual stream by its rows, and one that writes to it by its columns.
#pragma once

#include <string>
#include <vector>

#include "trainer/model/block.h"

namespace trainer {

// Of every weight matrix, except the projections into the residual stream.
inline constexpr float kInitialDeviation = 0.02F;

struct LinearSpec {
  struct Part {
    std::string name;
    int64_t outputs = 0;
  };

  std::vector<Part> parts;  // Several are fused into one matmul, with their outputs side by side.
  int64_t inputs = 0;
  bool bias = false;
  Split split = Split::kReplicated;
  float deviation = kInitialDeviation;
};

// Both matmuls, where the group has split the weight by its rows and `input_grad` is a term of
// `own_input_grad`. The sum of the terms runs beside the weight's matmul, which is the first to need the
// gather of `input`.
void backward_into_sum(const BlockCall& call, const LinearBackward& args, const Tensor& own_input_grad);

class Linear {
 public:
  Linear(ParameterTable& table, size_t segment, const LinearSpec& spec);

  void forward(const BlockCall& call, const Tensor& input, const Tensor& output,
               const Tensor& residual = {}) const;
  void backward(const BlockCall& call, const Tensor& output_grad, const Tensor& input,
                const Tensor& input_grad) const;

  // For a caller that folds the bias gradient into a pass of its own over the output's gradient.
  Tensor bias_grad(const BlockCall& call) const { return call.gradients[bias_]; }
  void backward_without_bias(const BlockCall& call, const Tensor& output_grad, const Tensor& input,
                             const Tensor& input_grad) const;

 private:
  Split split_;
  Storage weight_;
  Storage bias_;
};

}  // namespace trainer
