#include "trainer/speech/speech_format.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "core/error.h"

namespace trainer {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FeatureOptions, sample_rate, frame_ms, hop_ms, mel_bins, low_hz, high_hz)

SpeechFormat SpeechFormat::of(const ModelSpec& spec, const Companions& companions,
                              const std::string& source) {
  if (!spec.is_speech()) {
    throw InputError(fmt::format("{}: this is a {} model; name one that was trained with model.arch: speech",
                                 source, spec.arch));
  }
  const auto file = companions.find(kFileName);
  if (file == companions.end()) {
    throw InputError(fmt::format("{}: {} is missing; name a whole checkpoint", source, kFileName));
  }
  try {
    const auto json = nlohmann::json::parse(file->second);
    return {
        json.at("features").get<FeatureOptions>(),
        {json.at("tokens").get<std::vector<std::string>>(), json.at("word_separator").get<std::string>()}};
  } catch (const nlohmann::json::exception& error) {
    throw InputError(
        fmt::format("{}: {} cannot be read: {}; name another checkpoint", source, kFileName, error.what()));
  }
}

std::string SpeechFormat::to_json() const {
  const nlohmann::json json = {
      {"features", features}, {"tokens", alphabet.tokens()}, {"word_separator", alphabet.separator()}};
  return json.dump(2) + "\n";
}

}  // namespace trainer
