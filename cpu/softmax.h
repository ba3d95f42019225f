// The SIMD passes of a softmax, shared by attention and the loss.
#pragma once

#include <cstdint>

namespace trainer::cpu {

// It may overlook a NaN, which `exponentiate` then carries into its sum.
float maximum(const float* values, int64_t count);

// output = factor * exp(input - shift), for a shift at or above the maximum. Returns the sum of the outputs.
float exponentiate(const float* input, float shift, float factor, float* output, int64_t count);

// Turns the gradient of the probabilities after dropout (`kept`) into that of the scores, in place.
// `expected` is the row's sum of kept * grad.
void softmax_backward(const float* probabilities, const float* kept, float expected, float* grad,
                      int64_t count);

}  // namespace trainer::cpu
