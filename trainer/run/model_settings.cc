#include "trainer/run/model_settings.h"

#include <fmt/format.h>

#include "core/kernels.h"
#include "core/text.h"

namespace trainer {
namespace {

void check_shape(const Config& config, const ModelSpec& spec) {
  if (spec.hidden_size % spec.num_attention_heads != 0) {
    config.refuse("model.num_attention_heads",
                  fmt::format("is {}, which does not divide model.hidden_size, {}", spec.num_attention_heads,
                              spec.hidden_size));
  }
  if (const int64_t size = spec.hidden_size / spec.num_attention_heads; size > AttentionShape::kMaxHeadSize) {
    config.refuse("model.num_attention_heads",
                  fmt::format("gives heads of size {}, and the most is {}; use more", size,
                              AttentionShape::kMaxHeadSize));
  }
  if (config.model.num_key_value_heads.value_or(spec.num_attention_heads) != spec.num_attention_heads) {
    config.refuse("model.num_key_value_heads",
                  fmt::format("must equal model.num_attention_heads, {}, in gpt2", spec.num_attention_heads));
  }
  if (config.data.seq_length > spec.max_position_embeddings) {
    config.refuse("data.seq_length", fmt::format("is {}, but model.max_position_embeddings is only {}",
                                                 config.data.seq_length, spec.max_position_embeddings));
  }
}

}  // namespace

ModelSpec resolve_model(Config& config, const ModelSpec* imported, std::optional<int64_t> tokenizer_size) {
  ModelSpec spec = imported != nullptr ? *imported : ModelSpec{};
  // `fallback` is the default from scratch; without one the key is required.
  const auto settle = [&]<typename T>(const char* key, std::optional<T>& setting, T& field,
                                      const std::optional<std::type_identity_t<T>>& fallback) {
    if (imported != nullptr) {
      if (setting && *setting != field) {
        config.refuse(key, fmt::format("is {}, but model.from has {}; leave it out", *setting, field));
      }
    } else if (const std::optional<T> value = setting ? setting : fallback) {
      field = *value;
    } else {
      config.refuse(key, "is required without model.from");
    }
    setting = field;
  };
  ModelSection& model = config.model;
  settle("model.arch", model.arch, spec.arch, "gpt2");
  settle("model.num_layers", model.num_layers, spec.num_layers, {});
  settle("model.hidden_size", model.hidden_size, spec.hidden_size, {});
  settle("model.num_attention_heads", model.num_attention_heads, spec.num_attention_heads, {});
  settle("model.ffn_hidden_size", model.ffn_hidden_size, spec.ffn_hidden_size, 4 * spec.hidden_size);
  if (imported == nullptr && !model.vocab_size && !tokenizer_size) {
    config.refuse("model.vocab_size", "is required for token files, which name no tokenizer");
  }
  settle("model.vocab_size", model.vocab_size, spec.vocab_size, tokenizer_size);
  settle("model.max_position_embeddings", model.max_position_embeddings, spec.max_position_embeddings,
         config.data.seq_length);
  settle("model.bias", model.bias, spec.bias, true);
  settle("model.tie_embeddings", model.tie_embeddings, spec.tie_embeddings, true);
  check_shape(config, spec);
  model.num_key_value_heads = spec.num_attention_heads;
  return spec;
}

ModelOptions model_options(const Config& config, const Task& task) {
  return {.seq_length = task.sample_length,
          .dropout = config.model.dropout,
          .attention_dropout = config.model.attention_dropout,
          .seed = static_cast<uint64_t>(config.run.seed)};
}

std::string describe(const ModelSpec& spec, int64_t parameter_count) {
  return fmt::format("{}, {} parameters: {} layers, width {}, {} heads, vocabulary {}", spec.arch,
                     with_commas(parameter_count), spec.num_layers, spec.hidden_size,
                     spec.num_attention_heads, with_commas(spec.vocab_size));
}

}  // namespace trainer
