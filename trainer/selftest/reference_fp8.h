// The definitions of core/fp8.h as fp64 loops, which find each code by a search of the format's values.
#pragma once

#include "core/fp8.h"

namespace trainer::selftest {

class ReferenceFp8 final : public Fp8Kernels {
 public:
  using Fp8Kernels::Fp8Kernels;

  void cast(const Tensor& input, const Fp8Codes& rounded) override;
  void matmul(const Fp8Matmul& args) override;
};

}  // namespace trainer::selftest
