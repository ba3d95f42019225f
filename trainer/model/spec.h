// What a model is, whatever runs it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/activation.h"
#include "core/dtype.h"

namespace trainer {

enum class RopeType : uint8_t { kDefault, kLinear, kLlama3 };

// Stretches rotary positions over a longer context. The names are those of transformers.
struct RopeScaling {
  RopeType type = RopeType::kDefault;
  double factor = 1;
  double low_freq_factor = 1;  // Only llama3 has this and the next two.
  double high_freq_factor = 4;
  int64_t original_max_position_embeddings = 8192;

  bool operator==(const RopeScaling&) const = default;
};

// The convolution that a speech model begins with; all zeros in a language model.
struct FrontEnd {
  int64_t mel_bins = 0;
  int64_t kernel = 0;
  int64_t stride = 0;

  int64_t inputs() const { return kernel * mel_bins; }
  bool operator==(const FrontEnd&) const = default;
};

// Everything that gives the weights their meaning; checkpoints and exports carry it.
struct ModelSpec {
  std::string arch = "gpt2";  // One of model/architecture.h.
  int64_t num_layers = 0;
  int64_t hidden_size = 0;
  int64_t num_attention_heads = 0;
  int64_t ffn_hidden_size = 0;
  int64_t vocab_size = 0;
  int64_t max_position_embeddings = 0;
  bool bias = true;  // In the linear layers, and in layer norms.
  bool tie_embeddings = true;
  double norm_epsilon = 1e-5;
  // These three are set only where they depart from what the fields above imply.
  std::optional<int64_t> num_key_value_heads;
  std::optional<int64_t> head_dim;
  std::optional<bool> attention_bias;
  Activation activation = Activation::kGelu;
  double logit_softcap = 0;  // 0 is off.
  double rope_theta = 10000;
  RopeScaling rope_scaling;
  FrontEnd front_end;

  bool is_speech() const { return arch == "speech"; }
  int64_t kv_heads() const { return num_key_value_heads.value_or(num_attention_heads); }
  int64_t head_size() const { return head_dim.value_or(hidden_size / num_attention_heads); }
  bool has_attention_bias() const { return attention_bias.value_or(bias); }
  // Sets those three, so that equal models have equal specs.
  void set_attention(int64_t key_value_heads, int64_t size, bool biased) {
    num_key_value_heads =
        key_value_heads == num_attention_heads ? std::nullopt : std::optional(key_value_heads);
    head_dim = size * num_attention_heads == hidden_size ? std::nullopt : std::optional(size);
    attention_bias = biased == bias ? std::nullopt : std::optional(biased);
  }

  bool operator==(const ModelSpec&) const = default;
};

}  // namespace trainer
