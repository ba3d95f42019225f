// The `model` keys.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "trainer/config/section.h"

namespace trainer {

struct RopeScalingSection {
  std::optional<std::string> type;
  std::optional<double> factor;
  std::optional<double> low_freq_factor;
  std::optional<double> high_freq_factor;
  std::optional<int64_t> original_max_position_embeddings;
};

struct ModelSection {
  std::optional<std::string> arch;
  std::optional<std::string> from;
  std::optional<int64_t> num_layers;
  std::optional<int64_t> hidden_size;
  std::optional<int64_t> num_attention_heads;
  std::optional<int64_t> num_key_value_heads;
  std::optional<int64_t> ffn_hidden_size;
  std::optional<int64_t> vocab_size;
  std::optional<int64_t> max_position_embeddings;
  std::optional<bool> bias;
  std::optional<bool> tie_embeddings;
  std::optional<int64_t> head_dim;
  std::optional<bool> attention_bias;
  std::optional<double> norm_epsilon;
  std::optional<std::string> activation;
  std::optional<double> logit_softcap;
  std::optional<double> rope_theta;
  RopeScalingSection rope_scaling;
  bool zero_init_outputs = false;
  double dropout = 0;
  double attention_dropout = 0;
  std::string recompute = "none";
  std::optional<std::string> sample_prompt;
  int64_t sample_tokens = 200;
};

void declare(KeyTable& t, ModelSection& c);

}  // namespace trainer
