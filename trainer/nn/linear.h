// A matmul with an optional bias, as part of a block. A tensor group splits one that reads the
// residual stream by its rows, and one that writes to it by its columns.
#pragma once

#include <string>
#include <vector>

#include "trainer/nn/block.h"

namespace trainer {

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

// Runs both matmuls of the backward pass for a weight that is split by rows, so that `args.input_grad` is
// this rank's term of `own_input_grad`. The sum over ranks overlaps the weight gradient's matmul, which is
// the first to need the gather of `args.input`.
void backward_into_sum(const BlockCall& call, const LinearBackward& args, const Tensor& own_input_grad);

class Linear {
 public:
  Linear(ParameterTable& table, size_t segment, const LinearSpec& spec);

  void forward(const BlockCall& call, const Tensor& input, const Tensor& output,
               const Tensor& residual = {}) const;
  void backward(const BlockCall& call, const Tensor& output_grad, const Tensor& input,
                const Tensor& input_grad) const;

  // `bias_grad` and `backward_without_bias` serve a caller that folds the bias gradient into its own pass
  // over the output's gradient.
  Tensor bias_grad(const BlockCall& call) const { return call.gradient(bias_); }
  void backward_without_bias(const BlockCall& call, const Tensor& output_grad, const Tensor& input,
                             const Tensor& input_grad) const;

 private:
  Split split_;
  Storage weight_;
  Storage bias_;
};

}  // namespace trainer
