// FP8 on the CPU. It rounds as a GPU does and multiplies in fp32, so it serves tests and is slower than bf16.
#pragma once

#include "core/fp8.h"
#include "cpu/team.h"

namespace trainer::cpu {

// Its scratch memory fits in that of linear layers in bf16.
class EmulatedFp8 final : public Fp8Kernels {
 public:
  EmulatedFp8(Kernels& plain, const Team& team) : Fp8Kernels(plain), team_(team) {}

  void cast(const Tensor& input, const Fp8Codes& rounded) override;
  void matmul(const Fp8Matmul& args) override;

 private:
  const Team& team_;
};

}  // namespace trainer::cpu
