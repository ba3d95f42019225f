// fp32 matmuls that keep a block of the right factor in a core's own cache, and stream the left one past it.
#pragma once

#include "core/arena.h"
#include "cpu/gemm.h"

namespace trainer::cpu {

// output = scale * left * right + addend_scale * addend + bias
struct BlockedGemm {
  Factor left;
  Factor right;
  Matrix output;
  float scale = 1;
  Matrix addend;  // This is optional, and may be the output.
  float addend_scale = 1;
  const float* bias = nullptr;  // This is optional.
};

// Runs on the calling thread, in under half a mebibyte of scratch memory. An element's bits depend only on
// its own row and column of the factors.
void multiply_blocked(const BlockedGemm& gemm, Arena scratch);

}  // namespace trainer::cpu
