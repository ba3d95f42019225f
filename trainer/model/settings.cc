#include "trainer/model/settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <type_traits>

#include "core/arithmetic.h"
#include "trainer/model/architecture.h"
#include "trainer/model/families/family.h"

namespace trainer {
namespace {

using Type = SpecField::Type;

template <typename Spec, typename T>
auto& member_of(Spec& spec, T ModelSpec::* member) {
  return spec.*member;
}

template <typename Spec, typename T>
auto& member_of(Spec& spec, T RopeScaling::* member) {
  return spec.rope_scaling.*member;
}

// `Value` is the alternative of SettingValue that the member holds, or holds in an optional.
template <typename Value, typename Member>
SpecField plain_field(Type type, Member member) {
  return {
      .type = type,
      .get = [member](const ModelSpec& spec) { return std::optional<SettingValue>(member_of(spec, member)); },
      .set =
          [member](ModelSpec& spec, const SettingValue& value) {
            member_of(spec, member) = std::get<Value>(value);
            return true;
          },
      .address = [member](const ModelSpec& spec) { return &member_of(spec, member); }};
}

SpecField flag(auto member) { return plain_field<bool>(Type::kFlag, member); }
SpecField positive(auto member) { return plain_field<double>(Type::kPositive, member); }
SpecField non_negative(auto member) { return plain_field<double>(Type::kNonNegative, member); }

SpecField size(auto member, int64_t most = kLargestModelSize) {
  SpecField field = plain_field<int64_t>(Type::kSize, member);
  field.most = most;
  return field;
}

SpecField choice(auto member, const auto& names) {
  return {.type = Type::kChoice,
          .choices = {names.begin(), names.end()},
          .get =
              [member, names](const ModelSpec& spec) {
                return SettingValue(std::string(names.at(static_cast<size_t>(member_of(spec, member)))));
              },
          .set =
              [member, names](ModelSpec& spec, const SettingValue& value) {
                const auto index = std::ranges::find(names, std::get<std::string>(value)) - names.begin();
                if (index == std::ssize(names)) return false;
                auto& target = member_of(spec, member);
                target = static_cast<std::remove_reference_t<decltype(target)>>(index);
                return true;
              },
          .address = [member](const ModelSpec& spec) { return &member_of(spec, member); }};
}

// The member takes any name, so that a newer version's checkpoint can be read before its family is refused.
SpecField family_name() {
  SpecField field = plain_field<std::string>(Type::kChoice, &ModelSpec::arch);
  for (const ModelFamily& family : all_families()) field.choices.push_back(family.name);
  return field;
}

SettingValue default_ffn_width(const ModelSpec& spec) {
  constexpr int64_t kMultiple = 64;
  // Three matrices of 8/3 times the width hold as many weights as two of 4 times.
  return spec.activation == Activation::kSwiGlu ? round_up(8 * spec.hidden_size / 3, kMultiple)
                                                : 4 * spec.hidden_size;
}

std::string without_rotary(const ModelSpec& spec) {
  return has_learned_positions(spec) ? fmt::format("in {}, which learns its positions", spec.arch) : "";
}

template <RopeType... kTypes>
std::string without_rope_type(const ModelSpec& spec) {
  const RopeType type = spec.rope_scaling.type;
  if (has_learned_positions(spec) || ((type == kTypes) || ...)) return without_rotary(spec);
  return fmt::format("where model.rope_scaling.type is {}", kRopeTypeNames.at(static_cast<size_t>(type)));
}

std::vector<ModelSetting> make_table() {
  using enum ModelSetting::Departs;
  using enum ModelSetting::Shown;
  return {
      {.key = "arch",
       .field = family_name(),
       .help = "By default gpt2, or that of model.from.",
       .shown = kAlways},
      {.key = "num_layers",
       .field = size(&ModelSpec::num_layers, kMostLayers),
       .help = "Required without model.from.",
       .required = true,
       .shown = kAlways},
      {.key = "hidden_size",
       .field = size(&ModelSpec::hidden_size, 65536),
       .help = "Required without model.from.",
       .required = true,
       .shown = kAlways},
      {.key = "num_attention_heads",
       .field = size(&ModelSpec::num_attention_heads),
       .help = "Required without model.from.",
       .required = true,
       .shown = kAlways},
      {.key = "num_key_value_heads",
       .field = size(&ModelSpec::num_key_value_heads),
       .help = "By default one per attention head, as gpt2 always has.",
       .derive = [](const ModelSpec& spec) -> SettingValue { return spec.kv_heads(); },
       .shown = kAlways},
      {.key = "head_dim",
       .field = size(&ModelSpec::head_dim),
       .help = "By default hidden_size / num_attention_heads, as in gpt2 always.",
       .derive = [](const ModelSpec& spec) -> SettingValue { return spec.head_size(); }},
      {.key = "ffn_hidden_size",
       .field = size(&ModelSpec::ffn_hidden_size),
       .help = "By default 4 times hidden_size; with swiglu 8/3 times, rounded up to a multiple of 64.",
       .derive = default_ffn_width,
       .shown = kAlways},
      {.key = "vocab_size",
       .field = size(&ModelSpec::vocab_size),
       .help = "By default the tokenizer's; token files without one need it.",
       .shown = kAlways},
      {.key = "max_position_embeddings",
       .field = size(&ModelSpec::max_position_embeddings),
       .help = "By default data.seq_length.",
       .departs = kWithRotaryPositions,
       .shown = kAlways},
      {.key = "bias",
       .field = flag(&ModelSpec::bias),
       .help = "Biases in linear layers and layer norms; by default only in gpt2.",
       .shown = kAlways},
      {.key = "attention_bias",
       .field = flag(&ModelSpec::attention_bias),
       .help =
           "Biases in attention; by default model.bias. qwen2's queries, keys and values always have them.",
       .derive = [](const ModelSpec& spec) -> SettingValue { return spec.has_attention_bias(); }},
      {.key = "tie_embeddings",
       .field = flag(&ModelSpec::tie_embeddings),
       .help = "The head shares the token embedding; by default only in gpt2.",
       .shown = kAlways},
      {.key = "norm_epsilon",
       .field = positive(&ModelSpec::norm_epsilon),
       .help = "By default 1e-5 in gpt2, and otherwise 1e-6."},
      {.key = "activation",
       .field = choice(&ModelSpec::activation, kActivationNames),
       .help = "By default gelu in gpt2, and otherwise swiglu. relu2 is ReLU squared."},
      {.key = "logit_softcap",
       .field = non_negative(&ModelSpec::logit_softcap),
       .help = "Logits become cap * tanh(logit / cap); by default 0, which is off. Cannot be exported."},
      {.key = "rope_theta",
       .field = positive(&ModelSpec::rope_theta),
       .help = "The base of rotary positions; by default 10000.",
       .departs = kWithRotaryPositions,
       .shown = kAlways,
       .meaningless = without_rotary},
      {.key = "rope_scaling.type",
       .field = choice(&RopeScaling::type, kRopeTypeNames),
       .help = "Stretches rotary positions; default does not.",
       .stored_as = "rope_type",
       .departs = kWithRotaryPositions,
       .shown = kAlways,
       .meaningless = without_rotary},
      {.key = "rope_scaling.factor",
       .field = positive(&RopeScaling::factor),
       .help = "By how much; required with a type.",
       .stored_as = "rope_factor",
       .departs = kWithRotaryPositions,
       .shown = kAlways,
       .meaningless = without_rope_type<RopeType::kLinear, RopeType::kLlama3>},
      {.key = "rope_scaling.low_freq_factor",
       .field = positive(&RopeScaling::low_freq_factor),
       .help = "llama3 only; by default 1.",
       .stored_as = "rope_low_freq_factor",
       .departs = kWithRotaryPositions,
       .shown = kAlways,
       .meaningless = without_rope_type<RopeType::kLlama3>},
      {.key = "rope_scaling.high_freq_factor",
       .field = positive(&RopeScaling::high_freq_factor),
       .help = "llama3 only; by default 4.",
       .stored_as = "rope_high_freq_factor",
       .departs = kWithRotaryPositions,
       .shown = kAlways,
       .meaningless = without_rope_type<RopeType::kLlama3>},
      {.key = "rope_scaling.original_max_position_embeddings",
       .field = size(&RopeScaling::original_max_position_embeddings),
       .help = "llama3 only; by default 8192.",
       .stored_as = "rope_original_max_position_embeddings",
       .departs = kWithRotaryPositions,
       .shown = kAlways,
       .meaningless = without_rope_type<RopeType::kLlama3>},
  };
}

}  // namespace

std::string to_string(const SettingValue& value) {
  return std::visit([](const auto& plain) { return fmt::format("{}", plain); }, value);
}

SettingValue ModelSetting::value_in(const ModelSpec& spec) const {
  const std::optional<SettingValue> value = field.get(spec);
  return value ? *value : derive(spec);
}

const std::vector<ModelSetting>& model_settings() {
  static const std::vector<ModelSetting> kTable = make_table();
  return kTable;
}

}  // namespace trainer
