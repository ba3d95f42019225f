#include "trainer/checkpoint/hugging_face_format.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "trainer/model/language_model.h"

namespace trainer {
namespace {

Format gpt2() {
  return {.model_type = "gpt2",
          .title = "GPT-2",
          .model_class = "GPT2LMHeadModel",
          .naming = {.prefix = "transformer.",
                     .inputs = {{"wte", {"token_embedding"}}, {"wpe", {"position_embedding"}}},
                     .layers = "h.",
                     .layer = {{"ln_1", {"attention_norm"}},
                               {"attn.c_attn", {"query", "key", "value"}, true},
                               {"attn.c_proj", {"attention_output"}, true},
                               {"ln_2", {"ffn_norm"}},
                               {"mlp.c_fc", {"up"}, true},
                               {"mlp.c_proj", {"down"}, true}},
                     .final_norm = {"ln_f", {"final_norm"}},
                     .buffers = {".attn.bias", ".attn.masked_bias"}},
          .sizes = {{"n_layer", &ModelSpec::num_layers, 12, "num_hidden_layers"},
                    {"n_embd", &ModelSpec::hidden_size, 768, "hidden_size"},
                    {"n_head", &ModelSpec::num_attention_heads, 12, "num_attention_heads"},
                    {"n_inner", &ModelSpec::ffn_hidden_size, 0},
                    {"vocab_size", &ModelSpec::vocab_size, 50257},
                    {"n_positions", &ModelSpec::max_position_embeddings, 1024, "max_position_embeddings"}},
          .epsilon_key = "layer_norm_epsilon",
          .activation_key = "activation_function",
          .activations = {{"gelu_new", Activation::kGelu},
                          {"gelu_pytorch_tanh", Activation::kGelu},
                          {"gelu_fast", Activation::kGelu},
                          {"relu2", Activation::kReluSquared}},
          .required = {{"scale_attn_weights", true},
                       {"scale_attn_by_inverse_layer_idx", false},
                       {"add_cross_attention", false}},
          .dropouts = {"attn_pdrop", "embd_pdrop", "resid_pdrop"},
          .always_biased = true};
}

// What Llama and Qwen have in common; the numbers are defaults.
Format llama_like(const char* type, const char* title, int64_t ffn_width, int64_t vocab_size,
                  int64_t positions) {
  return {.model_type = type,
          .title = title,
          .model_class = fmt::format("{}ForCausalLM", title),
          .naming = {.prefix = "model.",
                     .inputs = {{"embed_tokens", {"token_embedding"}}},
                     .layers = "layers.",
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
                     .buffers = {"rotary_emb.inv_freq"}},
          .sizes = {{"num_hidden_layers", &ModelSpec::num_layers, 32},
                    {"hidden_size", &ModelSpec::hidden_size, 4096},
                    {"num_attention_heads", &ModelSpec::num_attention_heads, 32},
                    {"intermediate_size", &ModelSpec::ffn_hidden_size, ffn_width},
                    {"vocab_size", &ModelSpec::vocab_size, vocab_size},
                    {"max_position_embeddings", &ModelSpec::max_position_embeddings, positions}},
          .epsilon_key = "rms_norm_eps",
          .activation_key = "hidden_act",
          .activations = {{"silu", Activation::kSwiGlu}, {"swish", Activation::kSwiGlu}},
          .required = {{"rope_interleaved", false}, {"is_causal", true}},
          .dropouts = {"attention_dropout"}};
}

Format llama() {
  Format format = llama_like("llama", "Llama", 11008, 32000, 2048);
  format.attention_bias_key = "attention_bias";
  format.mlp_bias_key = "mlp_bias";
  format.heads_divide_width = true;
  return format;
}

Format qwen(const char* type, const char* title, const char* attention_bias_key, int64_t head_dim) {
  Format format = llama_like(type, title, 22016, 151936, 32768);
  format.attention_bias_key = attention_bias_key;
  format.default_kv_heads = 32;
  format.default_head_dim = head_dim;
  format.may_slide = true;
  return format;
}

}  // namespace

const std::vector<Format>& formats() {
  static const std::vector<Format> kAll = {gpt2(), llama(), qwen("qwen2", "Qwen2", nullptr, 0),
                                           qwen("qwen3", "Qwen3", "attention_bias", 128)};
  return kAll;
}

const Format& format_of(const ModelSpec& spec) {
  const auto found = std::ranges::find(formats(), spec.arch, &Format::model_type);
  if (found == formats().end())
    throw InputError(fmt::format("transformers has no model like model.arch {}", spec.arch));
  return *found;
}

int64_t ForeignTensor::outputs() const {
  int64_t sum = 0;
  for (const Parameter& part : parts) sum += part.shape[0];
  return sum;
}

std::vector<int64_t> ForeignTensor::shape() const {
  if (parts.front().shape.size() == 1) return {outputs()};
  return transposed ? std::vector{inputs(), outputs()} : std::vector{outputs(), inputs()};
}

std::vector<ForeignTensor> foreign_tensors(const ModelSpec& spec, bool with_prefix) {
  const Format& format = format_of(spec);
  const Format::Naming& naming = format.naming;
  ModelSpec listed = spec;
  if (format.always_biased) {
    listed.bias = true;
    listed.attention_bias.reset();
  }
  const Model model = build_language_model(listed);
  std::map<std::string, const Parameter*> left;
  for (const Parameter& parameter : model.table.parameters()) left[parameter.name] = &parameter;

  std::vector<ForeignTensor> tensors;
  const auto add = [&](const Format::Module& module, const std::string& their_scope,
                       const std::string& our_scope = "") {
    for (const std::string kind : {".weight", ".bias"}) {
      ForeignTensor tensor{their_scope + module.name + kind, {}, module.transposed && kind == ".weight"};
      for (const std::string& part : module.parts) {
        if (const auto found = left.extract(our_scope + part + kind)) tensor.parts.push_back(*found.mapped());
      }
      if (!tensor.parts.empty()) tensors.push_back(std::move(tensor));
    }
  };
  const std::string prefix = with_prefix ? naming.prefix : "";
  for (const Format::Module& module : naming.inputs) add(module, prefix);
  for (int64_t index = 0; index < spec.num_layers; ++index) {
    for (const Format::Module& module : naming.layer) {
      add(module, fmt::format("{}{}{}.", prefix, naming.layers, index), fmt::format("layers.{}.", index));
    }
  }
  add(naming.final_norm, prefix);
  add({"lm_head", {"head"}}, "");
  ensure(left.empty(), "a parameter has no name in transformers");
  return tensors;
}

}  // namespace trainer
