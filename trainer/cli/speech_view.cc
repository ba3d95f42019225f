#include "trainer/cli/speech_view.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

#include "trainer/metrics/json_line.h"

namespace trainer {

std::string utterance_lines(const SpeechDataset& dataset, int64_t sample) {
  const Utterance& utterance = dataset.utterance(sample);
  const SpeechFormat& format = dataset.setup().format;
  std::string tokens;
  for (const int32_t id : utterance.target) tokens += " " + format.alphabet.tokens().at(id);
  return fmt::format("  audio    {}, {:.3f} s, {} frames\n  text     {}\n  tokens  {}", utterance.audio,
                     format.features.seconds_in(utterance.audio_samples), dataset.frames_of(sample),
                     json_string(utterance.transcript), tokens);
}

std::string utterance_json_fields(const SpeechDataset& dataset, int64_t sample) {
  const Utterance& utterance = dataset.utterance(sample);
  const FeatureOptions& options = dataset.setup().format.features;
  const FeatureStore::Features features = dataset.setup().store->get(std::array{&utterance}).front();
  std::vector<std::span<const float>> frames(dataset.frames_of(sample));
  for (size_t i = 0; i < frames.size(); ++i) {
    frames[i] = std::span(*features).subspan(i * options.mel_bins, options.mel_bins);
  }
  return fmt::format(R"(,"id":{},"audio":{},"seconds":{},"ids":[{}],"text":{},"features":{})",
                     json_string(utterance.id), json_string(utterance.audio),
                     options.seconds_in(utterance.audio_samples), fmt::join(utterance.target, ","),
                     json_string(utterance.transcript), frames);
}

}  // namespace trainer
