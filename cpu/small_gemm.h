// fp32 matmuls of matrices that lie in a core's own caches, as attention's tiles do. At that size sgemm
// spends up to half of its time on preparing.
#pragma once

#include "cpu/gemm.h"

namespace trainer::cpu {

// Writes or adds scale * left * right to output, on the calling thread.
void multiply_small(const Factor& left, const Matrix& right, const Matrix& output, Write write,
                    float scale = 1);

// The floats that `transposed_copy` needs for a matrix of this shape.
int64_t transposed_size(int64_t rows, int64_t cols);

Matrix transposed_copy(const Matrix& matrix, float* buffer);
void transpose_into(const Matrix& matrix, const Matrix& copy);

}  // namespace trainer::cpu
