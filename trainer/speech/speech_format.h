// What lies on either side of a speech model's weights, and travels with them: its features and its tokens.
#pragma once

#include <string>

#include "core/companions.h"
#include "trainer/model/spec.h"
#include "trainer/speech/alphabet.h"
#include "trainer/speech/log_mel.h"

namespace trainer {

struct SpeechFormat {
  static constexpr const char* kFileName = "speech.json";

  // `source` names the model in errors.
  static SpeechFormat of(const ModelSpec& spec, const Companions& companions, const std::string& source);
  std::string to_json() const;

  FeatureOptions features;
  Alphabet alphabet;
};

}  // namespace trainer
