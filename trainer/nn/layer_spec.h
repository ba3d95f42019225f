// The settings of one transformer layer. A family gives them for each layer, so layers may differ.
#pragma once

#include <cstdint>
#include <vector>

#include "core/activation.h"
#include "core/kernels.h"

namespace trainer {

struct NormSpec {
  NormKind kind = NormKind::kRms;
  bool bias = false;
  float epsilon = 0;
};

struct AttentionSpec {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  bool qkv_bias = false;
  bool output_bias = false;
  // Radians per position for each pair of a head's elements. It is empty without rotary positions.
  std::vector<double> rotary_frequencies;
  // Whether each query and key head goes through an RMSNorm before it is rotated.
  bool qk_norm = false;
};

struct FeedForwardSpec {
  int64_t width = 0;  // The hidden width after the activation.
  Activation activation = Activation::kGelu;
  bool bias = false;
};

struct LayerSpec {
  int64_t width = 0;  // The width of the residual stream.
  NormSpec norm;
  AttentionSpec attention;
  FeedForwardSpec feed_forward;
};

}  // namespace trainer
