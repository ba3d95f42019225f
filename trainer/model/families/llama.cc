// Llama: RMSNorm, rotary positions, SwiGLU and no biases.
#include "trainer/model/families/family.h"

namespace trainer::families {
namespace {

LayerSpec layer(const ModelSpec& spec, int64_t /*index*/) { return standard_layer(spec); }

HfFormat hugging_face(ModelSpec defaults) {
  defaults.num_layers = 32;
  defaults.hidden_size = 4096;
  defaults.num_attention_heads = 32;
  defaults.ffn_hidden_size = 11008;
  defaults.vocab_size = 32000;
  defaults.max_position_embeddings = 2048;
  defaults.attention_bias = false;  // transformers does not take it from mlp_bias.
  HfFormat format = llama_style_format(
      "Llama", defaults, {{"attention_bias", &ModelSpec::attention_bias}, {"mlp_bias", &ModelSpec::bias}});
  format.heads_divide_width = true;
  return format;
}

}  // namespace

ModelFamily llama() {
  const ModelSpec defaults{
      .bias = false, .tie_embeddings = false, .norm_epsilon = 1e-6, .activation = Activation::kSwiGlu};
  return {.name = "llama", .defaults = defaults, .layer = layer, .hugging_face = hugging_face(defaults)};
}

HfFormat llama_style_format(const std::string& title, const ModelSpec& defaults,
                            const std::vector<HfKey>& more_keys) {
  HfFormat format{.title = title,
                  .model_class = title + "ForCausalLM",
                  .defaults = defaults,
                  .keys = {{"num_hidden_layers", &ModelSpec::num_layers},
                           {"hidden_size", &ModelSpec::hidden_size},
                           {"num_attention_heads", &ModelSpec::num_attention_heads},
                           {"intermediate_size", &ModelSpec::ffn_hidden_size},
                           {"vocab_size", &ModelSpec::vocab_size},
                           {"max_position_embeddings", &ModelSpec::max_position_embeddings},
                           {"hidden_act", &ModelSpec::activation},
                           {"rms_norm_eps", &ModelSpec::norm_epsilon},
                           {"tie_word_embeddings", &ModelSpec::tie_embeddings}},
                  .activations = {{"silu", Activation::kSwiGlu}, {"swish", Activation::kSwiGlu}},
                  .fixed_flags = {{"rope_interleaved", false}, {"is_causal", true}},
                  .dropout_keys = {"attention_dropout"},
                  .tensors = {.prefix = "model.",
                              .inputs = {{"embed_tokens", {"token_embedding"}}},
                              .layer_prefix = "layers.",
                              .layer = {{"input_layernorm", {"attention_norm"}},
                                        {"self_attn.q_proj", {"query"}},
                                        {"self_attn.k_proj", {"key"}},
                                        {"self_attn.v_proj", {"value"}},
                                        {"self_attn.q_norm", {"query_norm"}},
                                        {"self_attn.k_norm", {"key_norm"}},
                                        {"self_attn.o_proj", {"attention_output"}},
                                        {"post_attention_layernorm", {"ffn_norm"}},
                                        {"mlp.gate_proj", {"gate"}},
                                        {"mlp.up_proj", {"up"}},
                                        {"mlp.down_proj", {"down"}}},
                              .final_norm = {"norm", {"final_norm"}},
                              .buffers = {"rotary_emb.inv_freq"}}};
  format.keys.insert(format.keys.end(), more_keys.begin(), more_keys.end());
  format.keys.push_back({"num_key_value_heads", &ModelSpec::num_key_value_heads});
  format.keys.push_back({"head_dim", &ModelSpec::head_dim});
  return format;
}

}  // namespace trainer::families
