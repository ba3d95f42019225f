// GPT-2: layer norms, learned positions, GELU, biases everywhere, and a head that is tied to the embedding.
#include "trainer/model/families/family.h"

namespace trainer::families {
namespace {

LayerSpec layer(const ModelSpec& spec, int64_t /*index*/) { return standard_layer(spec); }

HfFormat hugging_face(ModelSpec defaults) {
  defaults.num_layers = 12;
  defaults.hidden_size = 768;
  defaults.num_attention_heads = 12;
  defaults.vocab_size = 50257;
  defaults.max_position_embeddings = 1024;
  return {.title = "GPT-2",
          .model_class = "GPT2LMHeadModel",
          .defaults = defaults,
          .keys = {{"n_layer", &ModelSpec::num_layers, "num_hidden_layers"},
                   {"n_embd", &ModelSpec::hidden_size, "hidden_size"},
                   {"n_head", &ModelSpec::num_attention_heads, "num_attention_heads"},
                   {"n_inner", &ModelSpec::ffn_hidden_size},
                   {"vocab_size", &ModelSpec::vocab_size},
                   {"n_positions", &ModelSpec::max_position_embeddings, "max_position_embeddings"},
                   {"activation_function", &ModelSpec::activation},
                   {"layer_norm_epsilon", &ModelSpec::norm_epsilon},
                   {"tie_word_embeddings", &ModelSpec::tie_embeddings}},
          .activations = {{"gelu_new", Activation::kGelu},
                          {"gelu_pytorch_tanh", Activation::kGelu},
                          {"gelu_fast", Activation::kGelu},
                          {"relu2", Activation::kReluSquared}},
          .fixed_flags = {{"scale_attn_weights", true},
                          {"scale_attn_by_inverse_layer_idx", false},
                          {"add_cross_attention", false}},
          .dropout_keys = {"attn_pdrop", "embd_pdrop", "resid_pdrop"},
          .tensors = {.prefix = "transformer.",
                      .inputs = {{"wte", {"token_embedding"}}, {"wpe", {"position_embedding"}}},
                      .layer_prefix = "h.",
                      .layer = {{"ln_1", {"attention_norm"}},
                                {"attn.c_attn", {"query", "key", "value"}, true},
                                {"attn.c_proj", {"attention_output"}, true},
                                {"ln_2", {"ffn_norm"}},
                                {"mlp.c_fc", {"up"}, true},
                                {"mlp.c_proj", {"down"}, true}},
                      .final_norm = {"ln_f", {"final_norm"}},
                      .buffers = {".attn.bias", ".attn.masked_bias"}},
          .always_biased = true,
          .usual_end_token = 50256};
}

}  // namespace

ModelFamily gpt2() {
  const ModelSpec defaults{
      .bias = true, .tie_embeddings = true, .norm_epsilon = 1e-5, .activation = Activation::kGelu};
  return {.name = "gpt2",
          .defaults = defaults,
          .norm = NormKind::kLayer,
          .positions = Positions::kLearned,
          .free_head_shape = false,
          .layer = layer,
          .hugging_face = hugging_face(defaults)};
}

}  // namespace trainer::families
