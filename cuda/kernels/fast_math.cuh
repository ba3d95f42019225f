// The arithmetic that core/activation.h is instantiated with on a GPU.
#pragma once

#include "cuda/kernels/reduce.cuh"

namespace trainer::cuda {

struct FastMath {
  using Value = float;
  __device__ static float constant(float value) { return value; }
  __device__ static float sigmoid(float value) { return fast_reciprocal(1.0F + fast_exp(-value)); }
  __device__ static float rectify(float value) { return value < 0 ? 0.0F : value; }
};

}  // namespace trainer::cuda
