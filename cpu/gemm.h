// fp32 matmuls, through oneDNN.
#pragma once

#include <cstdint>
#include <string>

#include "cpu/window.h"

namespace trainer::cpu {

// A matrix as stored, and whether the matmul takes its transpose.
struct Factor {
  Matrix matrix;
  bool transposed = false;
};

inline Factor transpose(const Matrix& matrix) { return {matrix, true}; }

enum class Write : uint8_t { kReplace, kAdd };

// Writes or adds scale * left * right to output, on as many threads as the current `ThreadCountScope` says.
void multiply(const Factor& left, const Factor& right, const Matrix& output, Write write, float scale = 1);

// Returns a text such as "oneDNN 3.13.0".
std::string gemm_library();

}  // namespace trainer::cpu
