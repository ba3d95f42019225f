#include "trainer/tasks/model_settings.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/text.h"
#include "trainer/model/architecture.h"

namespace trainer {
namespace {

// The value whose spelling a key has accepted.
template <typename Enum, typename Names>
Enum value_named(const Names& names, const std::string& name) {
  return static_cast<Enum>(std::ranges::find(names, name) - names.begin());
}

// Settles the keys one at a time, and writes what they come to into the config.
class KeyResolver {
 public:
  KeyResolver(Config& config, bool imported) : config_(config), imported_(imported) {}

  // `theirs` is the imported model's value, and `fallback` the default from scratch; without one the key is
  // required.
  template <typename T>
  T settle(const char* key, std::optional<T>& setting, const std::type_identity_t<T>& theirs,
           const std::optional<std::type_identity_t<T>>& fallback) const {
    if (imported_ && setting && *setting != theirs) {
      config_.refuse(key, fmt::format("is {}, but model.from has {}; leave it out", *setting, theirs));
    }
    if (!setting) setting = imported_ ? theirs : fallback;
    if (!setting) config_.refuse(key, "is required without model.from");
    return *setting;
  }

  // For a key that stays null at its default, as it is in the runs that were saved before it existed.
  template <typename T>
  T settle_quietly(const char* key, std::optional<T>& setting, const std::type_identity_t<T>& theirs,
                   const std::type_identity_t<T>& fallback) const {
    T value = settle(key, setting, theirs, fallback);
    if (value == fallback) setting.reset();
    return value;
  }

 private:
  Config& config_;
  bool imported_;
};

// These keys may depart from an imported model, which is how its context is extended.
void settle_rotary(Config& config, ModelSpec& spec) {
  RopeScalingSection& keys = config.model.rope_scaling;
  RopeScaling& scaling = spec.rope_scaling;
  const bool rotary = architecture_of(spec).rotary;
  const auto take = [&]<typename T>(const char* key, std::optional<T>& setting, T& field, bool applies) {
    if (applies) {
      field = setting.value_or(field);
      setting = field;
    } else if (setting) {
      config.refuse(
          key, rotary
                   ? fmt::format("has no meaning where model.rope_scaling.type is {}; remove it", *keys.type)
                   : fmt::format("has no meaning in {}, which learns its positions; remove it", spec.arch));
    }
  };
  take("model.rope_theta", config.model.rope_theta, spec.rope_theta, rotary);
  std::string name(kRopeTypeNames.at(static_cast<size_t>(scaling.type)));
  take("model.rope_scaling.type", keys.type, name, rotary);
  if (const auto type = value_named<RopeType>(kRopeTypeNames, name); type != scaling.type) {
    scaling = {.type = type};
    if (type != RopeType::kDefault && !keys.factor)
      config.refuse("model.rope_scaling.factor", "is required with a type");
  }
  const bool llama3 = scaling.type == RopeType::kLlama3;
  take("model.rope_scaling.factor", keys.factor, scaling.factor, scaling.type != RopeType::kDefault);
  take("model.rope_scaling.low_freq_factor", keys.low_freq_factor, scaling.low_freq_factor, llama3);
  take("model.rope_scaling.high_freq_factor", keys.high_freq_factor, scaling.high_freq_factor, llama3);
  take("model.rope_scaling.original_max_position_embeddings", keys.original_max_position_embeddings,
       scaling.original_max_position_embeddings, llama3);
}

void settle_attention(Config& config, const KeyResolver& resolver, ModelSpec& spec) {
  ModelSection& keys = config.model;
  const int64_t heads = spec.num_attention_heads;
  if (!keys.head_dim && !spec.head_dim && spec.hidden_size % heads != 0) {
    config.refuse("model.num_attention_heads", find_fault(spec)->reason);
  }
  const int64_t kv_heads =
      resolver.settle("model.num_key_value_heads", keys.num_key_value_heads, spec.kv_heads(), heads);
  const int64_t size =
      resolver.settle("model.head_dim", keys.head_dim, spec.head_size(), spec.hidden_size / heads);
  const bool bias = resolver.settle_quietly("model.attention_bias", keys.attention_bias,
                                            spec.has_attention_bias(), spec.bias);
  spec.set_attention(kv_heads, size, bias);
  keys.head_dim = spec.head_dim;
  if (spec.arch != "gpt2") return;
  if (spec.num_key_value_heads) {
    config.refuse("model.num_key_value_heads",
                  fmt::format("must equal model.num_attention_heads, {}, in gpt2", heads));
  }
  if (spec.head_dim)
    config.refuse("model.head_dim", "must be hidden_size / num_attention_heads in gpt2; leave it out");
}

int64_t default_ffn_width(const ModelSpec& spec) {
  constexpr int64_t kMultiple = 64;
  // Three matrices of 8/3 hold as many weights as two of 4.
  return spec.activation == Activation::kSwiGlu ? round_up(8 * spec.hidden_size / 3, kMultiple)
                                                : 4 * spec.hidden_size;
}

std::string activation_name(Activation kind) {
  return std::string(kActivationNames.at(static_cast<size_t>(kind)));
}

}  // namespace

ModelSpec resolve_model(Config& config, const ModelSpec* imported, std::optional<int64_t> tokenizer_size) {
  ModelSpec spec = imported != nullptr ? *imported : ModelSpec{};
  const KeyResolver resolver(config, imported != nullptr);
  const auto settle = [&]<typename T>(const char* key, std::optional<T>& setting, T& field,
                                      const std::optional<std::type_identity_t<T>>& fallback) {
    field = resolver.settle(key, setting, field, fallback);
  };
  ModelSection& model = config.model;
  settle("model.arch", model.arch, spec.arch, "gpt2");
  const Architecture& architecture = architecture_of(spec);
  settle("model.num_layers", model.num_layers, spec.num_layers, {});
  settle("model.hidden_size", model.hidden_size, spec.hidden_size, {});
  settle("model.num_attention_heads", model.num_attention_heads, spec.num_attention_heads, {});
  spec.activation = value_named<Activation>(
      kActivationNames,
      resolver.settle_quietly("model.activation", model.activation, activation_name(spec.activation),
                              activation_name(architecture.activation)));
  settle("model.ffn_hidden_size", model.ffn_hidden_size, spec.ffn_hidden_size, default_ffn_width(spec));
  if (imported == nullptr && !model.vocab_size && !tokenizer_size) {
    config.refuse("model.vocab_size", "is required for token files, which name no tokenizer");
  }
  settle("model.vocab_size", model.vocab_size, spec.vocab_size, tokenizer_size);
  if (architecture.rotary)
    spec.max_position_embeddings = model.max_position_embeddings.value_or(spec.max_position_embeddings);
  settle("model.max_position_embeddings", model.max_position_embeddings, spec.max_position_embeddings,
         config.data.seq_length);
  settle("model.bias", model.bias, spec.bias, architecture.bias);
  settle("model.tie_embeddings", model.tie_embeddings, spec.tie_embeddings, architecture.tie_embeddings);
  spec.norm_epsilon = resolver.settle_quietly("model.norm_epsilon", model.norm_epsilon, spec.norm_epsilon,
                                              architecture.norm_epsilon);
  spec.logit_softcap =
      resolver.settle_quietly("model.logit_softcap", model.logit_softcap, spec.logit_softcap, 0.0);
  settle_attention(config, resolver, spec);
  settle_rotary(config, spec);

  if (const auto fault = find_fault(spec)) config.refuse("model." + fault->field, fault->reason);
  if (config.data.seq_length > spec.max_position_embeddings) {
    config.refuse("data.seq_length", fmt::format("is {}, but model.max_position_embeddings is only {}",
                                                 config.data.seq_length, spec.max_position_embeddings));
  }
  if (model.zero_init_outputs && model.from) {
    config.refuse("model.zero_init_outputs", "is true, but the weights come from model.from; remove it");
  }
  return spec;
}

std::string describe(const ModelSpec& spec, int64_t parameter_count) {
  const std::string shared = spec.num_key_value_heads ? fmt::format(" ({} key/value)", spec.kv_heads()) : "";
  return fmt::format("{}, {} parameters: {} layers, width {}, {} heads{}, vocabulary {}", spec.arch,
                     with_commas(parameter_count), spec.num_layers, spec.hidden_size,
                     spec.num_attention_heads, shared, with_commas(spec.vocab_size));
}

}  // namespace trainer
