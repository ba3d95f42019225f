#include "trainer/checkpoint/hugging_face_config.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <functional>

#include "core/text.h"
#include "trainer/checkpoint/hugging_face_format.h"
#include "trainer/checkpoint/json_file.h"
#include "trainer/model/architecture.h"

namespace trainer {
namespace {

constexpr std::array kTokenKeys = {"bos_token_id", "eos_token_id", "pad_token_id"};
constexpr int64_t kLargestSize = int64_t{1} << 24;
constexpr int64_t kMostLayers = 4096;

// The keys of one object. Null counts as absent.
class Keys {
 public:
  Keys(const UnorderedJson& json, const std::filesystem::path& file, std::string scope = "")
      : json_(json), file_(file), scope_(std::move(scope)) {}

  bool names(const char* key) const { return key != nullptr && json_.contains(key); }
  bool has(const char* key) const {
    return names(key) && !json_.at(key).is_null() && json_.at(key) != UnorderedJson::object();
  }
  const UnorderedJson& at(const char* key) const { return json_.at(key); }

  Keys object(const char* key) const {
    static const UnorderedJson kEmpty = UnorderedJson::object();
    if (has(key) && !at(key).is_object()) refuse(key, "expected an object");
    return {has(key) ? at(key) : kEmpty, file_, scope_ + key + "."};
  }

  int64_t size(const char* key, int64_t fallback, int64_t most = kLargestSize) const {
    if (!has(key)) return fallback;
    if (!at(key).is_number_unsigned() || at(key).get<int64_t>() < 1 || at(key).get<int64_t>() > most) {
      refuse(key, fmt::format("expected a size from 1 to {}", with_commas(most)));
    }
    return at(key);
  }

  // Without a fallback the key is required.
  double positive(const char* key, std::optional<double> fallback = {}) const {
    if (!has(key) && fallback) return *fallback;
    if (!has(key) || !at(key).is_number() || at(key) < 1e-37 || at(key) > 1e37)
      refuse(key, "expected a positive number");
    return at(key);
  }

  bool flag(const char* key, bool fallback) const {
    if (has(key) && !at(key).is_boolean()) refuse(key, "expected true or false");
    return has(key) ? at(key).get<bool>() : fallback;
  }

  // The place of the key's value among `choices`, of which the first is the default.
  template <typename Choices, typename Name = std::identity>
  size_t choice(const char* key, const Choices& choices, Name name = {}) const {
    std::vector<std::string> spellings;
    spellings.reserve(choices.size());
    for (const auto& entry : choices) spellings.emplace_back(std::invoke(name, entry));
    if (!has(key)) return 0;
    const auto found =
        at(key).is_string() ? std::ranges::find(spellings, at(key).get<std::string>()) : spellings.end();
    if (found == spellings.end())
      refuse(key, fmt::format("only these are supported: {}", fmt::join(spellings, ", ")));
    return found - spellings.begin();
  }

  [[noreturn]] void refuse(const char* key, const std::string& reason) const {
    throw InputError(fmt::format("{}: {}{} is {}; {}", file_.string(), scope_, key,
                                 names(key) ? quote(at(key)) : "missing", reason));
  }

 private:
  const UnorderedJson& json_;
  const std::filesystem::path& file_;
  std::string scope_;
};

// transformers 4 has rope_theta beside rope_scaling, and 5 has both in rope_parameters.
void read_rotary(const Keys& config, ModelSpec& spec) {
  const Keys rope = config.object(config.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  spec.rope_theta = rope.positive("rope_theta", config.positive("rope_theta", spec.rope_theta));
  for (const Keys* keys : {&config, &rope}) {
    if (keys->positive("partial_rotary_factor", 1) != 1)
      keys->refuse("partial_rotary_factor", "only 1 is supported");
  }
  if (rope.has("full_attention")) rope.refuse("full_attention", "settings by layer type are not supported");
  RopeScaling& scaling = spec.rope_scaling;
  scaling.type =
      static_cast<RopeType>(rope.choice(rope.has("rope_type") ? "rope_type" : "type", kRopeTypeNames));
  if (scaling.type != RopeType::kDefault) scaling.factor = rope.positive("factor");
  if (scaling.type != RopeType::kLlama3) return;
  scaling.low_freq_factor = rope.positive("low_freq_factor");
  scaling.high_freq_factor = rope.positive("high_freq_factor");
  constexpr const char* kOriginal = "original_max_position_embeddings";
  scaling.original_max_position_embeddings =
      config.size(kOriginal, rope.size(kOriginal, spec.max_position_embeddings));
}

void refuse_sliding_window(const Keys& config, int64_t layers) {
  constexpr const char* kReason = "only full attention is supported";
  if (config.has("layer_types")) {
    for (const UnorderedJson& type : config.at("layer_types")) {
      if (type != "full_attention") config.refuse("layer_types", kReason);
    }
    return;
  }
  constexpr int64_t kFullLayersByDefault = 28;
  const bool has_window = config.has("sliding_window") || !config.names("sliding_window");
  const bool some_slide = config.has("max_window_layers") ? config.at("max_window_layers") < layers
                                                          : kFullLayersByDefault < layers;
  if (config.flag("use_sliding_window", false) && has_window && some_slide)
    config.refuse("use_sliding_window", kReason);
}

ModelSpec read_spec(const Keys& config) {
  if (!config.has("model_type")) config.refuse("model_type", "it names the architecture");
  const Format& format = formats().at(config.choice("model_type", formats(), &Format::model_type));
  if (config.has("quantization_config"))
    config.refuse("quantization_config", "use the model's fp32, bf16 or fp16 weights");
  for (const auto& [key, value] : format.required) {
    if (config.flag(key, value) != value) config.refuse(key, fmt::format("only {} is supported", value));
  }

  ModelSpec spec{.arch = format.model_type};
  const Architecture& architecture = architecture_of(spec);
  for (const auto& [key, field, fallback, alias] : format.sizes) {
    spec.*field = config.size(config.has(alias) ? alias : key, fallback > 0 ? fallback : 4 * spec.hidden_size,
                              field == &ModelSpec::num_layers ? kMostLayers : kLargestSize);
  }
  spec.tie_embeddings = config.flag("tie_word_embeddings", architecture.tie_embeddings);
  spec.norm_epsilon = config.positive(format.epsilon_key, architecture.norm_epsilon);
  spec.activation = format.activations
                        .at(config.choice(format.activation_key, format.activations,
                                          &std::pair<std::string, Activation>::first))
                        .second;
  spec.bias = config.flag(format.mlp_bias_key, format.always_biased);
  if (!architecture.rotary) return spec;

  const int64_t heads = spec.num_attention_heads;
  const bool unnamed = !config.names("num_key_value_heads") && format.default_kv_heads > 0;
  const int64_t head_dim = config.size(
      "head_dim", format.default_head_dim > 0 ? format.default_head_dim : spec.hidden_size / heads);
  if (head_dim == 0) config.refuse("num_attention_heads", "that is more than hidden_size");
  spec.set_attention(config.size("num_key_value_heads", unnamed ? format.default_kv_heads : heads), head_dim,
                     config.flag(format.attention_bias_key, false));
  read_rotary(config, spec);
  if (format.may_slide) refuse_sliding_window(config, spec.num_layers);
  return spec;
}

void refuse_inexpressible(const ModelSpec& spec, const Format& format) {
  const auto refuse = [&](const char* key, const auto& value) {
    throw InputError(fmt::format(
        "cannot export: model.{} is {}, which the {} of transformers cannot express; train without it to "
        "export, or use this model with trainer generate and trainer eval",
        key, value, format.title));
  };
  if (spec.logit_softcap != 0) refuse("logit_softcap", spec.logit_softcap);
  if (std::ranges::count(format.activations, spec.activation, &std::pair<std::string, Activation>::second) ==
      0) {
    refuse("activation", kActivationNames.at(static_cast<size_t>(spec.activation)));
  }
  if (format.heads_divide_width && spec.hidden_size % spec.num_attention_heads != 0) {
    refuse("num_attention_heads",
           fmt::format("{} at a width of {}", spec.num_attention_heads, spec.hidden_size));
  }
  if (format.always_biased) return;
  if (spec.bias && format.mlp_bias_key == nullptr) refuse("bias", true);
  if (spec.has_attention_bias() && format.attention_bias_key == nullptr) refuse("attention_bias", true);
}

// In both spellings, since each version takes a missing base to be 10000.
void write_rotary(const ModelSpec& spec, Json& json) {
  const RopeScaling& scaling = spec.rope_scaling;
  Json rope = {{"rope_type", kRopeTypeNames.at(static_cast<size_t>(scaling.type))}};
  if (scaling.type != RopeType::kDefault) rope["factor"] = scaling.factor;
  if (scaling.type == RopeType::kLlama3) {
    rope["low_freq_factor"] = scaling.low_freq_factor;
    rope["high_freq_factor"] = scaling.high_freq_factor;
    rope["original_max_position_embeddings"] = scaling.original_max_position_embeddings;
  }
  json["rope_theta"] = spec.rope_theta;
  if (scaling.type != RopeType::kDefault) json["rope_scaling"] = rope;
  rope["rope_theta"] = spec.rope_theta;
  json["rope_parameters"] = rope;
}

const char* torch_name(DType dtype) {
  if (dtype == DType::kF32) return "float32";
  return dtype == DType::kBF16 ? "bfloat16" : "float16";
}

}  // namespace

ForeignConfig read_foreign_config(const std::filesystem::path& file) {
  return read_json<UnorderedJson>(read_small_file(file), file, [&](const UnorderedJson& json) {
    const Keys keys(json, file);
    ForeignConfig config{read_spec(keys)};
    if (const auto fault = find_fault(config.spec)) {
      throw InputError(fmt::format("{}: {} {}", file.string(), fault->field, fault->reason));
    }
    UnorderedJson ids = UnorderedJson::object();
    for (const char* key : kTokenKeys) {
      if (keys.has(key)) ids[key] = keys.at(key);
    }
    if (!ids.empty()) config.token_ids = ids.dump(2) + "\n";
    return config;
  });
}

std::string foreign_config_text(const ForeignConfig& config, DType dtype) {
  const ModelSpec& spec = config.spec;
  const Format& format = format_of(spec);
  refuse_inexpressible(spec, format);
  Json json = {{"architectures", Json::array({format.model_class})}, {"model_type", format.model_type}};
  for (const Format::SizeKey& size : format.sizes) json[size.key] = spec.*size.field;
  json[format.activation_key] =
      std::ranges::find(format.activations, spec.activation, &std::pair<std::string, Activation>::second)
          ->first;
  json[format.epsilon_key] = spec.norm_epsilon;
  json["tie_word_embeddings"] = spec.tie_embeddings;
  if (format.attention_bias_key != nullptr) json[format.attention_bias_key] = spec.has_attention_bias();
  if (format.mlp_bias_key != nullptr) json[format.mlp_bias_key] = spec.bias;
  if (architecture_of(spec).rotary) {
    json["num_key_value_heads"] = spec.kv_heads();
    json["head_dim"] = spec.head_size();
    write_rotary(spec, json);
  }
  for (const char* key : format.dropouts) json[key] = 0.0;
  // Null where unknown, or transformers would fill in those of another tokenizer.
  read_json(config.token_ids.empty() ? "{}" : config.token_ids, "generation_config.json",
            [&](const Json& ids) {
              for (const char* key : kTokenKeys) json[key] = ids.value(key, Json());
            });
  json["dtype"] = torch_name(dtype);
  json["torch_dtype"] = torch_name(dtype);
  return to_text(json);
}

}  // namespace trainer
