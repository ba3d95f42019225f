// Draws the next token from logits.
#pragma once

#include <cstdint>
#include <span>

namespace trainer {

struct Sampling {
  double temperature = 0.8;  // 0 takes the likeliest token.
  int64_t top_k = 50;        // 0 is off.
  // Keeps the fewest tokens that hold this much of the probability that top_k leaves.
  double top_p = 1;
  uint64_t seed = 1234;
};

// A pure function of its arguments; `draw` numbers the draws of one text.
int32_t sample_token(std::span<const float> logits, const Sampling& sampling, int64_t draw);

}  // namespace trainer
