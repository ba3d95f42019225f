#include "trainer/huggingface/config.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <functional>

#include "core/json/json.h"
#include "core/text.h"
#include "trainer/huggingface/tensors.h"
#include "trainer/model/architecture.h"
#include "trainer/model/settings.h"

namespace trainer {
namespace {

constexpr std::array kTokenKeys = {"bos_token_id", "eos_token_id", "pad_token_id"};

// Reads the keys of one JSON object. A key whose value is null counts as absent.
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

  int64_t size(const char* key, int64_t fallback, int64_t most = kLargestModelSize) const {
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

  // Returns the index of the key's value among `choices`, of which the first is the default.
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

using NamedActivation = std::pair<std::string, Activation>;

// Returns the row of the table of settings that `key` stands for.
const ModelSetting& setting_of(const HfKey& key) {
  const ModelSpec spec;
  const void* address = std::visit([&](auto member) -> const void* { return &(spec.*member); }, key.member);
  const auto found = std::ranges::find_if(
      model_settings(), [&](const ModelSetting& setting) { return setting.field.address(spec) == address; });
  ensure(found != model_settings().end(), "a key of config.json maps to a member that is no model setting");
  return *found;
}

// Leaves the member at its default if the config lacks the key.
void read_key(const Keys& config, const HfFormat& format, const HfKey& key, ModelSpec& spec) {
  const char* name = config.has(key.alias) ? key.alias : key.name;
  const ModelSetting& setting = setting_of(key);
  if (!config.has(name)) {
    // To transformers an explicit null means one key/value head for each head, whatever the default is.
    if (config.names(name) && setting.key == "num_key_value_heads") spec.num_key_value_heads.reset();
    return;
  }
  const SpecField& field = setting.field;
  switch (field.type) {
    case SpecField::Type::kFlag:
      field.set(spec, config.flag(name, false));
      break;
    case SpecField::Type::kSize:
      field.set(spec, config.size(name, 0, setting.key == "num_layers" ? kMostLayers : kLargestModelSize));
      break;
    case SpecField::Type::kPositive:
    case SpecField::Type::kNonNegative:
      field.set(spec, config.positive(name));
      break;
    case SpecField::Type::kChoice:
      spec.*std::get<Activation ModelSpec::*>(key.member) =
          format.activations.at(config.choice(name, format.activations, &NamedActivation::first)).second;
      break;
  }
}

const ModelFamily& read_family(const Keys& config) {
  if (!config.has("model_type")) config.refuse("model_type", "it names the architecture");
  std::vector<std::string> names;
  for (const ModelFamily& family : all_families()) {
    if (family.hugging_face) names.push_back(family.name);
  }
  return family_named(names.at(config.choice("model_type", names)));
}

ModelSpec read_spec(const Keys& config) {
  const ModelFamily& family = read_family(config);
  const HfFormat& format = *family.hugging_face;
  if (config.has("quantization_config"))
    config.refuse("quantization_config", "use the model's fp32, bf16 or fp16 weights");
  for (const auto& [key, value] : format.fixed_flags) {
    if (config.flag(key, value) != value) config.refuse(key, fmt::format("only {} is supported", value));
  }

  ModelSpec spec = format.defaults;
  spec.arch = family.name;
  for (const HfKey& key : format.keys) read_key(config, format, key, spec);
  if (spec.ffn_hidden_size == 0) spec.ffn_hidden_size = 4 * spec.hidden_size;
  if (family.free_head_shape) {
    // transformers rounds the size of a head down where the heads do not divide the width.
    spec.head_dim = spec.head_size();
    if (spec.head_dim == 0) config.refuse("num_attention_heads", "that is more than hidden_size");
  }
  spec.drop_implied();
  if (family.positions == Positions::kRotary) read_rotary(config, spec);
  if (format.may_ask_for_sliding_window) refuse_sliding_window(config, spec.num_layers);
  return spec;
}

void refuse_inexpressible(const ModelSpec& spec, const HfFormat& format) {
  const auto refuse = [&](const std::string& key, const std::string& value) {
    throw InputError(fmt::format(
        "cannot export: model.{} is {}, which the {} of transformers cannot express; train without it to "
        "export, or use this model with trainer generate and trainer eval",
        key, value, format.title));
  };
  if (std::ranges::count(format.activations, spec.activation, &NamedActivation::second) == 0) {
    refuse("activation", std::string(kActivationNames.at(static_cast<size_t>(spec.activation))));
  }
  if (format.heads_divide_width && spec.hidden_size % spec.num_attention_heads != 0) {
    refuse("num_attention_heads",
           fmt::format("{} at a width of {}", spec.num_attention_heads, spec.hidden_size));
  }
  // transformers will see the settings that the export writes, and its own defaults for all others.
  const ModelSpec ours = as_in_transformers(spec);
  ModelSpec seen = format.defaults;
  seen.arch = ours.arch;
  seen.rope_theta = ours.rope_theta;
  seen.rope_scaling = ours.rope_scaling;
  for (const HfKey& key : format.keys) setting_of(key).field.set(seen, setting_of(key).value_in(ours));
  for (const ModelSetting& setting : model_settings()) {
    const SettingValue value = setting.value_in(ours);
    if (value != setting.value_in(seen)) refuse(setting.key, to_string(value));
  }
}

Json value_of(const HfKey& key, const HfFormat& format, const ModelSpec& spec) {
  if (const auto* member = std::get_if<Activation ModelSpec::*>(&key.member))
    return std::ranges::find(format.activations, spec.**member, &NamedActivation::second)->first;
  return std::visit([](const auto& plain) { return Json(plain); }, setting_of(key).value_in(spec));
}

// Writes the spellings of both transformers 4 and 5, since each takes a missing base to be 10000.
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

HfConfig read_hf_config(const std::filesystem::path& file) {
  return read_json<UnorderedJson>(read_small_file(file), file, [&](const UnorderedJson& json) {
    const Keys keys(json, file);
    HfConfig config{read_spec(keys)};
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

std::string hf_config_text(const HfConfig& config, DType dtype) {
  const ModelSpec& spec = config.spec;
  const HfFormat& format = hf_format_of(spec);
  refuse_inexpressible(spec, format);
  Json json = {{"architectures", Json::array({format.model_class})}, {"model_type", spec.arch}};
  for (const HfKey& key : format.keys) json[key.name] = value_of(key, format, spec);
  if (!has_learned_positions(spec)) write_rotary(spec, json);
  for (const char* key : format.dropout_keys) json[key] = 0.0;
  // An unknown id is written as null, since transformers would otherwise fill in that of another tokenizer.
  read_json(config.token_ids.empty() ? "{}" : config.token_ids, "generation_config.json",
            [&](const Json& ids) {
              for (const char* key : kTokenKeys) json[key] = ids.value(key, Json());
            });
  json["dtype"] = torch_name(dtype);
  json["torch_dtype"] = torch_name(dtype);
  return to_text(json);
}

}  // namespace trainer
