// Qwen3: Llama with an RMSNorm on each query and key head.
#include "trainer/model/families/family.h"

namespace trainer::families {
namespace {

LayerSpec layer(const ModelSpec& spec, int64_t /*index*/) {
  LayerSpec result = standard_layer(spec);
  result.attention.qk_norm = true;
  return result;
}

HfFormat hugging_face(ModelSpec defaults) {
  defaults.num_layers = 32;
  defaults.hidden_size = 4096;
  defaults.num_attention_heads = 32;
  defaults.num_key_value_heads = 32;
  defaults.head_dim = 128;
  defaults.ffn_hidden_size = 22016;
  defaults.vocab_size = 151936;
  defaults.max_position_embeddings = 32768;
  HfFormat format = llama_style_format("Qwen3", defaults, {{"attention_bias", &ModelSpec::attention_bias}});
  format.may_ask_for_sliding_window = true;
  return format;
}

}  // namespace

ModelFamily qwen3() {
  const ModelSpec defaults = llama().defaults;
  return {.name = "qwen3", .defaults = defaults, .layer = layer, .hugging_face = hugging_face(defaults)};
}

}  // namespace trainer::families
