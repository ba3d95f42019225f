// A linear layer's whole matmul, and which code is fastest for it on this processor.
#pragma once

#include "cpu/gemm.h"
#include "cpu/team.h"

namespace trainer::cpu {

// Writes or adds scale * left * right + residual_scale * residual + bias to output. A factor may be stored as
// its transpose.
struct Gemm {
  Submatrix left;
  bool left_transposed = false;
  Submatrix right;
  bool right_transposed = false;
  Tensor bias;
  Tensor residual;
  Submatrix output;
  Write write = Write::kReplace;  // kAdd takes no bias or residual.
  float scale = 1;                // With a bias, `scale` and `residual_scale` must be 1.
  float residual_scale = 1;

  int64_t depth() const { return left_transposed ? left.rows() : left.cols; }
  bool has_offsets() const { return !bias.empty() || !residual.empty(); }
};

// Whether the processor multiplies this 16-bit precision without widening it.
bool has_16_bit_matmul(DType precision);

// Returns one thread's scratch bytes. They are the same on every processor, so that a memory plan is too.
int64_t matmul_scratch_bytes(DType precision);

// Whether cpu/blocked_gemm.h is to take this matmul, rather than oneDNN.
bool suits_blocked_gemm(const Gemm& gemm);

// Runs one of oneDNN's matmul primitives. Returns false, having written nothing, if `multiply` would be
// faster or the scratch memory is too small.
bool try_matmul(const Team& team, const Gemm& gemm);

// Runs a matmul without a bias or a residual on the calling thread. It makes no plan for the shape.
void multiply_on_one_thread(const Gemm& gemm, Arena scratch);

}  // namespace trainer::cpu
