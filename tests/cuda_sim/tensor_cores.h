// Host versions of the instructions in platform.cuh that need compute capability 8.0.
#pragma once

#include <cstdint>

#include "core/dtype.h"

namespace trainer::cuda {

void start_copy(void* to, const void* from, bool present);
void wait_for_copies();
void load_matrices(uint32_t (&words)[4], const void* row);
void load_transposed_matrices(uint32_t (&words)[4], const void* row);
void mma(BFloat16 type, float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);
void mma(Float16 type, float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);

}  // namespace trainer::cuda
