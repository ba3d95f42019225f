#include "trainer/model/families/family.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/error.h"
#include "trainer/model/architecture.h"

namespace trainer {

const std::vector<ModelFamily>& all_families() {
  static const std::vector<ModelFamily> kAll = {families::gpt2(), families::llama(), families::qwen2(),
                                                families::qwen3(), families::speech()};
  return kAll;
}

const ModelFamily& family_named(std::string_view name) {
  const auto found = std::ranges::find(all_families(), name, &ModelFamily::name);
  if (found == all_families().end()) {
    throw InputError(
        fmt::format("the architecture \"{}\" is not known to this program; upgrade trainer", name));
  }
  return *found;
}

LayerSpec standard_layer(const ModelSpec& spec) {
  return {.width = spec.hidden_size,
          .norm = final_norm_spec(spec),
          .attention = {.heads = spec.num_attention_heads,
                        .kv_heads = spec.kv_heads(),
                        .head_size = spec.head_size(),
                        .qkv_bias = spec.has_attention_bias(),
                        .output_bias = spec.has_attention_bias(),
                        .rotary_frequencies = rotary_frequencies(spec)},
          .feed_forward = {.width = spec.ffn_hidden_size, .activation = spec.activation, .bias = spec.bias}};
}

}  // namespace trainer
