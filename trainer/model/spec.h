// The settings that define a model, whatever runs it. Each has a row in the table of model/settings.cc.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/activation.h"
#include "core/dtype.h"
#include "trainer/nn/lora_spec.h"

namespace trainer {

enum class RopeType : uint8_t { kDefault, kLinear, kLlama3 };

// Stretches rotary positions over a longer context. The names are those of transformers.
struct RopeScaling {
  RopeType type = RopeType::kDefault;
  double factor = 1;
  // Only the type llama3 uses the frequency factors and the original length.
  double low_freq_factor = 1;
  double high_freq_factor = 4;
  int64_t original_max_position_embeddings = 8192;

  bool operator==(const RopeScaling&) const = default;
};

// The convolution that a speech model begins with. It is all zeros in a language model.
struct FrontEnd {
  int64_t mel_bins = 0;
  int64_t kernel = 0;
  int64_t stride = 0;

  int64_t inputs() const { return kernel * mel_bins; }
  bool operator==(const FrontEnd&) const = default;
};

// Everything that gives the weights their meaning. A manifest that was written before a member existed gets
// the initial value here, so that value must leave the model as it was.
struct ModelSpec {
  std::string arch = "gpt2";  // The name of a family in model/families.
  int64_t num_layers = 0;
  int64_t hidden_size = 0;
  int64_t num_attention_heads = 0;
  int64_t ffn_hidden_size = 0;
  int64_t vocab_size = 0;
  int64_t max_position_embeddings = 0;
  bool bias = true;  // Whether the linear layers and the layer norms have biases.
  bool tie_embeddings = true;
  double norm_epsilon = 1e-5;
  // An optional member is set only where it differs from what the other members imply.
  std::optional<int64_t> num_key_value_heads;
  std::optional<int64_t> head_dim;
  std::optional<bool> attention_bias;
  Activation activation = Activation::kGelu;
  double logit_softcap = 0;  // 0 is off.
  double rope_theta = 10000;
  RopeScaling rope_scaling;
  FrontEnd front_end;
  LoraSpec lora;  // The keys of the `lora` section set it.

  bool is_speech() const { return front_end != FrontEnd{}; }
  // As in PEFT, training either half of a tied embedding in full beside adapters unties it.
  bool shares_head() const {
    return tie_embeddings &&
           (!lora.is_on() || (lora.is_base("token_embedding.weight") && lora.is_base("head.weight")));
  }
  int64_t kv_heads() const { return num_key_value_heads.value_or(num_attention_heads); }
  int64_t head_size() const { return head_dim.value_or(hidden_size / num_attention_heads); }
  bool has_attention_bias() const { return attention_bias.value_or(bias); }
  // Empties the optional members that only repeat what is implied, so that equal models have equal specs.
  void drop_implied() {
    if (num_key_value_heads == num_attention_heads) num_key_value_heads.reset();
    if (head_dim && *head_dim * num_attention_heads == hidden_size) head_dim.reset();
    if (attention_bias == bias) attention_bias.reset();
  }

  bool operator==(const ModelSpec&) const = default;
};

}  // namespace trainer
