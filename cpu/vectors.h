// SIMD loops over fp32 arrays that several operations use. An output may be one of the inputs.
#pragma once

#include <cstdint>
#include <string>

#include "core/kernels.h"

namespace trainer::cpu {

// Returns the instruction set that the loops use on this processor, such as "AVX2".
std::string instruction_set();
bool uses_avx512();

// Conversions from and to a tensor of any training precision, or some of its columns. The fp32 rows lie end
// to end.
void widen(const Submatrix& input, float* output);
void narrow(const float* input, const Submatrix& output);

// output = left + right, where null stands for zeros.
void add(const float* left, const float* right, float* output, int64_t count);
void scale(float* values, float factor, int64_t count);
// sums += left * right
void multiply_add(const float* left, const float* right, float* sums, int64_t count);
// output = factor * input + addend, where a null addend stands for zeros.
void add_scaled(const float* input, float factor, const float* addend, float* output, int64_t count);
float dot(const float* left, const float* right, int64_t count);

}  // namespace trainer::cpu
