// The three matmuls of a linear layer during one call: in the training precision, or in FP8.
//
// In FP8, inputs and weights are rounded to E4M3 and output gradients to E5M2. Each tensor's scale is a power
// of two that comes from its present values, so a checkpoint needs nothing of them.
#pragma once

#include <cstdint>
#include <functional>

#include "core/fp8.h"

namespace trainer {

class LinearMatmuls {
 public:
  // These are the optional codes of a call's input and of its output's gradient. Those that are left out are
  // made in the scratch memory.
  struct Rounded {
    Fp8Codes input;
    Fp8Codes grad;
  };

  explicit LinearMatmuls(Kernels& kernels) : kernels_(kernels) {}
  // These are in FP8. The weight's codes are transposed for a backward pass.
  LinearMatmuls(Kernels& kernels, const Fp8Matrix& weight, const Tensor& scratch)
      : kernels_(kernels), weight_(weight), scratch_(scratch) {}

  static int64_t fp8_scratch_bytes(int64_t rows, int64_t outputs, int64_t inputs);

  void forward(const LinearForward& args, const Fp8Codes& input = {}) const;
  // Runs `between` after the input's gradient, and before the first use of `args.input`. Either gradient may
  // be left out. It takes no bias.
  void backward(
      const LinearBackward& args, const Rounded& rounded, const std::function<void()>& between = [] {}) const;

 private:
  Kernels& kernels_;
  Fp8Matrix weight_;
  Tensor scratch_;
};

}  // namespace trainer
