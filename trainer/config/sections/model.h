// The `model` keys.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "trainer/config/section.h"

namespace trainer {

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
  double dropout = 0;
  double attention_dropout = 0;
};

void declare(KeyTable& t, ModelSection& c);

}  // namespace trainer
