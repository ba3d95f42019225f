#include "trainer/checkpoint/gpt2_format.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/file.h"
#include "trainer/checkpoint/json_file.h"

namespace trainer {
namespace {

class ConfigReader {
 public:
  ConfigReader(const Json& json, const std::filesystem::path& file) : json_(json), file_(file) {}

  // transformers also accepts the generic names, which then win.
  int64_t size(const char* key, int64_t fallback, const char* generic_key = "") const {
    if (json_.contains(generic_key)) key = generic_key;
    const Json value = json_.value(key, Json());
    if (value.is_null()) return fallback;
    if (!value.is_number_integer() || value < 1 || value > (1 << 24)) refuse(key, "expected a positive size");
    return value;
  }

  // The first value is the default.
  void require(const char* key, const std::vector<Json>& supported) const {
    if (std::ranges::count(supported, json_.value(key, supported[0])) == 0) {
      refuse(key, fmt::format("only {} is supported", supported[0].dump()));
    }
  }

 private:
  [[noreturn]] void refuse(const char* key, const std::string& reason) const {
    throw InputError(fmt::format("{}: {} is {}; {}", file_.string(), key, json_.at(key).dump(), reason));
  }

  const Json& json_;
  const std::filesystem::path& file_;
};

const char* torch_name(DType dtype) {
  if (dtype == DType::kF32) return "float32";
  return dtype == DType::kBF16 ? "bfloat16" : "float16";
}

}  // namespace

ModelSpec read_gpt2_config(const std::filesystem::path& file) {
  return read_json(read_file(file), file, [&](const Json& json) {
    const ConfigReader config(json, file);
    config.require("model_type", {"gpt2"});
    config.require("activation_function", {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"});
    config.require("scale_attn_weights", {true});
    config.require("scale_attn_by_inverse_layer_idx", {false});
    config.require("add_cross_attention", {false});
    const int64_t hidden_size = config.size("n_embd", 768, "hidden_size");
    return ModelSpec{.num_layers = config.size("n_layer", 12, "num_hidden_layers"),
                     .hidden_size = hidden_size,
                     .num_attention_heads = config.size("n_head", 12, "num_attention_heads"),
                     .ffn_hidden_size = config.size("n_inner", 4 * hidden_size),
                     .vocab_size = config.size("vocab_size", 50257),
                     .max_position_embeddings = config.size("n_positions", 1024, "max_position_embeddings"),
                     .tie_embeddings = json.value("tie_word_embeddings", true),
                     .norm_epsilon = json.value("layer_norm_epsilon", 1e-5)};
  });
}

std::string gpt2_config_text(const ModelSpec& spec, DType dtype) {
  constexpr int64_t kEndOfText = 50256;
  const Json end_token = spec.vocab_size > kEndOfText ? Json(kEndOfText) : Json();
  return to_text({{"architectures", Json::array({"GPT2LMHeadModel"})},
                  {"model_type", "gpt2"},
                  {"n_layer", spec.num_layers},
                  {"n_embd", spec.hidden_size},
                  {"n_head", spec.num_attention_heads},
                  {"n_inner", spec.ffn_hidden_size},
                  {"n_positions", spec.max_position_embeddings},
                  {"vocab_size", spec.vocab_size},
                  {"activation_function", "gelu_new"},
                  {"layer_norm_epsilon", spec.norm_epsilon},
                  {"tie_word_embeddings", spec.tie_embeddings},
                  {"attn_pdrop", 0.0},
                  {"embd_pdrop", 0.0},
                  {"resid_pdrop", 0.0},
                  {"bos_token_id", end_token},
                  {"eos_token_id", end_token},
                  {"dtype", torch_name(dtype)},
                  {"torch_dtype", torch_name(dtype)}});
}

std::vector<int64_t> ForeignTensor::shape() const {
  const int64_t all_outputs = outputs * std::ssize(parts);
  if (inputs == 0) return {all_outputs};
  return transposed ? std::vector{inputs, all_outputs} : std::vector{all_outputs, inputs};
}

std::vector<ForeignTensor> gpt2_tensors(const ModelSpec& spec, std::string_view prefix) {
  const int64_t width = spec.hidden_size;
  std::vector<ForeignTensor> tensors = {
      {fmt::format("{}wte.weight", prefix), {"token_embedding.weight"}, spec.vocab_size, width},
      {fmt::format("{}wpe.weight", prefix),
       {"position_embedding.weight"},
       spec.max_position_embeddings,
       width}};
  // A linear layer, or with no inputs a norm.
  const auto add = [&](const std::string& module, const std::string& our_scope,
                       const std::vector<std::string>& ours, int64_t outputs, int64_t inputs = 0) {
    for (const std::string_view kind : {"weight", "bias"}) {
      ForeignTensor& tensor = tensors.emplace_back();
      tensor.name = fmt::format("{}{}.{}", prefix, module, kind);
      for (const std::string& part : ours)
        tensor.parts.push_back(fmt::format("{}{}.{}", our_scope, part, kind));
      tensor.outputs = outputs;
      tensor.inputs = kind == "weight" ? inputs : 0;
      tensor.transposed = tensor.inputs > 0;
    }
  };
  for (int64_t index = 0; index < spec.num_layers; ++index) {
    const std::string theirs = fmt::format("h.{}.", index);
    const std::string ours = fmt::format("layers.{}.", index);
    add(theirs + "ln_1", ours, {"attention_norm"}, width);
    add(theirs + "attn.c_attn", ours, {"query", "key", "value"}, width, width);
    add(theirs + "attn.c_proj", ours, {"attention_output"}, width, width);
    add(theirs + "ln_2", ours, {"ffn_norm"}, width);
    add(theirs + "mlp.c_fc", ours, {"up"}, spec.ffn_hidden_size, width);
    add(theirs + "mlp.c_proj", ours, {"down"}, width, spec.ffn_hidden_size);
  }
  add("ln_f", "", {"final_norm"}, width);
  if (!spec.tie_embeddings) tensors.push_back({kGpt2Head, {"head.weight"}, spec.vocab_size, width});
  return tensors;
}

bool is_gpt2_mask(const std::string& name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias");
}

}  // namespace trainer
