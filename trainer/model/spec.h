// What a model is, and how one run executes it.
#pragma once

#include <cstdint>
#include <string>

#include "core/dtype.h"

namespace trainer {

// Everything that gives the weights their meaning; checkpoints and exports carry it.
struct ModelSpec {
  std::string arch = "gpt2";
  int64_t num_layers = 0;
  int64_t hidden_size = 0;
  int64_t num_attention_heads = 0;
  int64_t ffn_hidden_size = 0;
  int64_t vocab_size = 0;
  int64_t max_position_embeddings = 0;
  bool bias = true;
  bool tie_embeddings = true;
  double norm_epsilon = 1e-5;

  bool operator==(const ModelSpec&) const = default;
};

struct ModelOptions {
  DType precision = DType::kF32;
  int64_t micro_batch_size = 1;
  int64_t seq_length = 1;
  int64_t head_chunk_tokens = 1;
  double dropout = 0;
  double attention_dropout = 0;
  uint64_t seed = 0;

  int64_t rows() const { return micro_batch_size * seq_length; }
};

}  // namespace trainer
