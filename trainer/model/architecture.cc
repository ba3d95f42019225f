#include "trainer/model/architecture.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "trainer/model/families/family.h"

namespace trainer {
namespace {

// Returns the share of a frequency that is left unscaled. llama3 leaves short waves as they are, scales long
// ones fully, and blends those between.
double unscaled_share(const RopeScaling& scaling, double frequency) {
  if (scaling.type != RopeType::kLlama3) return scaling.type == RopeType::kDefault ? 1 : 0;
  const double waves =
      static_cast<double>(scaling.original_max_position_embeddings) * frequency / (2 * std::numbers::pi);
  return std::clamp((waves - scaling.low_freq_factor) / (scaling.high_freq_factor - scaling.low_freq_factor),
                    0.0, 1.0);
}

}  // namespace

std::optional<SpecFault> find_fault(const ModelSpec& spec) {
  const int64_t heads = spec.num_attention_heads;
  if (!spec.head_dim && spec.hidden_size % heads != 0) {
    return {{"num_attention_heads",
             fmt::format("is {}, which does not divide model.hidden_size, {}", heads, spec.hidden_size)}};
  }
  if (!family_of(spec).free_head_shape && spec.num_key_value_heads) {
    return {{"num_key_value_heads",
             fmt::format("must equal model.num_attention_heads, {}, in {}", heads, spec.arch)}};
  }
  if (!family_of(spec).free_head_shape && spec.head_dim) {
    return {{"head_dim",
             fmt::format("must be hidden_size / num_attention_heads in {}; leave it out", spec.arch)}};
  }
  const char* sizing = spec.head_dim ? "head_dim" : "num_attention_heads";
  if (spec.head_size() > AttentionShape::kMaxHeadSize) {
    return {{sizing, fmt::format("gives heads of size {}, and the most is {}; use {}", spec.head_size(),
                                 AttentionShape::kMaxHeadSize, spec.head_dim ? "less" : "more")}};
  }
  if (!has_learned_positions(spec) && spec.head_size() % 2 != 0) {
    return {{sizing,
             fmt::format("gives heads of size {}, and rotary positions need an even one", spec.head_size())}};
  }
  if (heads % spec.kv_heads() != 0) {
    return {{"num_key_value_heads",
             fmt::format("is {}, which does not divide the {} attention heads", spec.kv_heads(), heads)}};
  }
  if (const RopeScaling& scaling = spec.rope_scaling; scaling.high_freq_factor <= scaling.low_freq_factor) {
    return {
        {"rope_scaling.high_freq_factor", fmt::format("is {}, but must be above low_freq_factor, {}",
                                                      scaling.high_freq_factor, scaling.low_freq_factor)}};
  }
  return std::nullopt;
}

LayerSpec layer_spec(const ModelSpec& spec, int64_t index) { return family_of(spec).layer(spec, index); }

NormSpec final_norm_spec(const ModelSpec& spec) {
  const NormKind kind = family_of(spec).norm;
  return {kind, spec.bias && kind == NormKind::kLayer, static_cast<float>(spec.norm_epsilon)};
}

bool has_learned_positions(const ModelSpec& spec) { return family_of(spec).positions == Positions::kLearned; }

std::vector<double> rotary_frequencies(const ModelSpec& spec) {
  std::vector<double> frequencies(has_learned_positions(spec) ? 0 : spec.head_size() / 2);
  for (size_t pair = 0; pair < frequencies.size(); ++pair) {
    const double plain =
        std::pow(spec.rope_theta, -static_cast<double>(pair) / static_cast<double>(frequencies.size()));
    frequencies[pair] =
        std::lerp(plain / spec.rope_scaling.factor, plain, unscaled_share(spec.rope_scaling, plain));
  }
  return frequencies;
}

}  // namespace trainer
