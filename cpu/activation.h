// The logits' soft cap as SIMD loops, for the loss.
#pragma once

#include <cstdint>

#include "core/activation.h"

namespace trainer::cpu {

void apply_cap(const SoftCap& cap, const float* input, float* output, int64_t count);
// grad *= the cap's slope where it gave `capped`
void apply_cap_slope(const SoftCap& cap, const float* capped, float* grad, int64_t count);

}  // namespace trainer::cpu
