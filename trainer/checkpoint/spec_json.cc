#include "trainer/checkpoint/spec_json.h"

#include <fmt/format.h>

#include <algorithm>

#include "trainer/model/architecture.h"

namespace trainer {
namespace {

// Calls `visit(stored name, field)` for the fields that are stored as they are.
template <typename Spec, typename Visit>
void for_each_plain_field(Spec& spec, const Visit& visit) {
  visit("arch", spec.arch);
  visit("num_layers", spec.num_layers);
  visit("hidden_size", spec.hidden_size);
  visit("num_attention_heads", spec.num_attention_heads);
  visit("ffn_hidden_size", spec.ffn_hidden_size);
  visit("vocab_size", spec.vocab_size);
  visit("max_position_embeddings", spec.max_position_embeddings);
  visit("bias", spec.bias);
  visit("tie_embeddings", spec.tie_embeddings);
  visit("norm_epsilon", spec.norm_epsilon);
  visit("logit_softcap", spec.logit_softcap);
  visit("rope_theta", spec.rope_theta);
  visit("rope_factor", spec.rope_scaling.factor);
  visit("rope_low_freq_factor", spec.rope_scaling.low_freq_factor);
  visit("rope_high_freq_factor", spec.rope_scaling.high_freq_factor);
  visit("rope_original_max_position_embeddings", spec.rope_scaling.original_max_position_embeddings);
}

template <typename Enum, typename Names>
void read_named(const Json& json, const char* key, const Names& names, Enum& field) {
  if (!json.contains(key)) return;
  const auto found = std::ranges::find(names, json.at(key).get<std::string>());
  if (found == names.end()) {
    throw InputError(fmt::format("the model's {} {} is not known to this program; upgrade trainer", key,
                                 json.at(key).dump()));
  }
  field = static_cast<Enum>(found - names.begin());
}

}  // namespace

void to_json(Json& json, const ModelSpec& spec) {
  for_each_plain_field(spec, [&](const char* key, const auto& field) { json[key] = field; });
  json["rope_type"] = kRopeTypeNames.at(static_cast<size_t>(spec.rope_scaling.type));
  json["activation"] = kActivationNames.at(static_cast<size_t>(spec.activation));
  if (spec.num_key_value_heads) json["num_key_value_heads"] = *spec.num_key_value_heads;
  if (spec.head_dim) json["head_dim"] = *spec.head_dim;
  if (spec.attention_bias) json["attention_bias"] = *spec.attention_bias;
  if (const FrontEnd& front = spec.front_end; spec.is_speech()) {
    json["front_end"] = {{"mel_bins", front.mel_bins}, {"kernel", front.kernel}, {"stride", front.stride}};
  }
}

void from_json(const Json& json, ModelSpec& spec) {
  spec = {};
  for_each_plain_field(spec, [&](const char* key, auto& field) { field = json.value(key, field); });
  read_named(json, "rope_type", kRopeTypeNames, spec.rope_scaling.type);
  read_named(json, "activation", kActivationNames, spec.activation);
  if (json.contains("num_key_value_heads"))
    spec.num_key_value_heads = json.at("num_key_value_heads").get<int64_t>();
  if (json.contains("head_dim")) spec.head_dim = json.at("head_dim").get<int64_t>();
  if (json.contains("attention_bias")) spec.attention_bias = json.at("attention_bias").get<bool>();
  if (spec.is_speech()) {
    const Json& front = json.at("front_end");
    spec.front_end = {front.at("mel_bins"), front.at("kernel"), front.at("stride")};
  }
}

}  // namespace trainer
