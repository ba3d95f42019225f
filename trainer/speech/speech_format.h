// Describes a speech model's input features and output tokens, which are stored with its weights.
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
