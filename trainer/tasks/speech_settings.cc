#include "trainer/tasks/speech_settings.h"

#include <fmt/format.h>

#include <algorithm>

#include "trainer/tasks/text_files.h"
#include "trainer/tokenizer/unicode.h"

namespace trainer {
namespace {

constexpr int kMostDefaultWorkers = 8;
constexpr int64_t kLeastFrameSamples = 8;

template <typename T>
T fill(std::optional<T>& setting, const std::type_identity_t<T>& fallback) {
  if (!setting) setting = fallback;
  return *setting;
}

void refuse_text_keys(const Config& config) {
  const DataSection& data = config.data;
  const ModelSection& model = config.model;
  const auto has_weight = [](const Source& source) { return source.weight.has_value(); };
  for (const auto& [key, used] :
       {std::pair{"data.seq_length", data.seq_length > 0},
        {"data.tokenizer", data.tokenizer.has_value()},
        {"data.text_key", data.text_key != DataSection{}.text_key},
        {"data.chat_format", data.chat_format.has_value()},
        {"data.pack", data.pack},
        {"data.join_files", data.join_files},
        {"data.isolate_documents", data.isolate_documents},
        {"data.delimiter_id", data.delimiter_id.has_value()},
        {"model.max_position_embeddings", model.max_position_embeddings.has_value()},
        {"model.tie_embeddings", model.tie_embeddings.value_or(false)},
        {"model.logit_softcap", model.logit_softcap.value_or(0) > 0},
        {"model.sample_prompt", model.sample_prompt.has_value()}}) {
    if (used) config.refuse(key, "has no meaning for speech; remove it");
  }
  if (config.parallel.sequence)
    config.refuse("parallel.sequence", "is not supported for speech; set it to false");
  if (std::ranges::any_of(data.train, has_weight)) {
    config.refuse("data.train", "has weights, which speech does not take; to stress a list, name it twice");
  }
}

void check_shape(const Config& config, const FeatureOptions& features, const FrontEnd& front_end) {
  if (features.frame_samples() < kLeastFrameSamples) {
    config.refuse("speech.frame_ms", fmt::format("gives frames of {} samples, and the least is {}; raise it",
                                                 features.frame_samples(), kLeastFrameSamples));
  }
  if (features.hop_samples() < 1) config.refuse("speech.hop_ms", "is less than one sample; raise it");
  if (2 * features.high_hz > static_cast<double>(features.sample_rate)) {
    config.refuse("speech.high_hz", fmt::format("is {}, above half of speech.sample_rate, {}; lower it",
                                                features.high_hz, features.sample_rate));
  }
  if (features.low_hz + 1 > features.high_hz) {
    config.refuse("speech.low_hz", fmt::format("is {}, but must be below speech.high_hz, {}", features.low_hz,
                                               features.high_hz));
  }
  if (front_end.kernel % 2 == 0 || front_end.kernel < front_end.stride) {
    config.refuse("speech.conv_kernel",
                  fmt::format("is {}, but must be odd, and at least speech.conv_stride, {}", front_end.kernel,
                              front_end.stride));
  }
}

// What gives the weights their meaning, and so must agree with an imported model.
void settle_model(Config& config, const std::optional<StoredModel>& origin, SpeechSettings& settings) {
  SpeechSection& keys = config.speech;
  SpeechFormat& format = settings.setup.format;
  FrontEnd& front_end = settings.front_end;
  front_end = {.kernel = 7, .stride = 2};
  std::string separator = "|";
  const std::string source = config.model.from.value_or(config.run.dir);
  if (origin) {
    format = SpeechFormat::of(origin->spec, origin->companions, source);
    front_end = origin->spec.front_end;
    separator = format.alphabet.separator();
  }
  const auto settle = [&]<typename T>(const char* key, std::optional<T>& setting, T& field) {
    if (origin && setting && *setting != field) {
      config.refuse(key,
                    fmt::format("is {}, but the model of {} has {}; leave it out", *setting, source, field));
    }
    field = fill(setting, field);
  };
  FeatureOptions& features = format.features;
  settle("speech.sample_rate", keys.sample_rate, features.sample_rate);
  if (!origin) features.high_hz = static_cast<double>(features.sample_rate) / 2;
  settle("speech.frame_ms", keys.frame_ms, features.frame_ms);
  settle("speech.hop_ms", keys.hop_ms, features.hop_ms);
  settle("speech.mel_bins", keys.mel_bins, features.mel_bins);
  settle("speech.low_hz", keys.low_hz, features.low_hz);
  settle("speech.high_hz", keys.high_hz, features.high_hz);
  settle("speech.conv_kernel", keys.conv_kernel, front_end.kernel);
  settle("speech.conv_stride", keys.conv_stride, front_end.stride);
  settle("speech.word_separator", keys.word_separator, separator);
  front_end.mel_bins = features.mel_bins;
  check_shape(config, features, front_end);
  if (separator.empty() || separator.find_first_of(" \t\r\n") != std::string::npos ||
      find_invalid_utf8(separator) != std::string::npos) {
    config.refuse("speech.word_separator", "must be UTF-8 text with no white space, such as \"|\"");
  }

  std::vector<std::string> tokens = keys.tokens ? read_tokens(*keys.tokens) : format.alphabet.tokens();
  if (origin && tokens != format.alphabet.tokens()) {
    config.refuse("speech.tokens",
                  fmt::format("lists other tokens than the model of {} has; leave it out", source));
  }
  format.alphabet = Alphabet(std::move(tokens), separator);
}

SpecAugment settle_augment(Config& config) {
  SpecAugmentSection& keys = config.speech.spec_augment;
  if (!keys.start_step) return {};
  const SpecAugment augment{.seed = static_cast<uint64_t>(config.run.seed),
                            .first_update = *keys.start_step,
                            .frequency_masks = static_cast<int>(fill(keys.freq_masks, 2)),
                            .frequency_width = static_cast<int>(fill(keys.freq_width, 27)),
                            .time_masks = static_cast<int>(fill(keys.time_masks, 2)),
                            .time_width = static_cast<int>(fill(keys.time_width, 100)),
                            .time_share = fill(keys.time_share, 1)};
  if (augment.frequency_masks > 0 && augment.frequency_width > *config.speech.mel_bins) {
    config.refuse("speech.spec_augment.freq_width",
                  fmt::format("is {}, more than speech.mel_bins, {}; lower it", augment.frequency_width,
                              *config.speech.mel_bins));
  }
  return augment;
}

}  // namespace

SpeechSettings resolve_speech(Config& config, const std::optional<StoredModel>& origin) {
  SpeechSection& keys = config.speech;
  SpeechSettings settings;
  settle_model(config, origin, settings);
  refuse_text_keys(config);
  settings.augment = settle_augment(config);
  settings.workers =
      keys.workers.value_or(std::min(tokenizing_threads(config.trainer.threads), kMostDefaultWorkers));
  if (!config.is_set("checkpoint.on_best"))
    config.checkpoint.on_best = config.data.val || config.data.val_fraction > 0;
  fill(keys.train_eval_percent, 100);
  fill(keys.check_audio, "decode");

  SpeechSetup& setup = settings.setup;
  setup.conv_stride = settings.front_end.stride;
  if (fill(keys.ctc_norm, "none") != "none")
    setup.norm = keys.ctc_norm == "input" ? CtcNorm::kInput : CtcNorm::kTarget;
  setup.norm_root = fill(keys.ctc_norm_sqrt, false);
  setup.store = std::make_shared<FeatureStore>(setup.format.features, settings.workers,
                                               fill(keys.cache_mb, 256) * kMebibyte);
  return settings;
}

void refuse_speech_keys(const Config& config) {
  for (const auto& [key, origin] : config.origins) {
    if (!key.starts_with("speech.") || key == "speech.spec_augment") continue;
    config.refuse(key, "has no meaning for text; remove it, or set model.arch: speech");
  }
}

}  // namespace trainer
