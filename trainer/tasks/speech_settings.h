// Works out a speech run's settings from the `speech` keys, their defaults, and an imported model.
#pragma once

#include "core/spec_augment.h"
#include "trainer/checkpoint/stored_model.h"
#include "trainer/config/config.h"
#include "trainer/speech/speech_dataset.h"

namespace trainer {

struct SpeechSettings {
  SpeechSetup setup;  // Its alphabet has no tokens yet if the transcripts are to give them.
  FrontEnd front_end;
  SpecAugment augment;
  int64_t workers = 1;
};

// Also writes the defaults into `config`, and refuses the keys that only text has.
SpeechSettings resolve_speech(Config& config, const std::optional<StoredModel>& origin);

// For a run that is not one of speech.
void refuse_speech_keys(const Config& config);

}  // namespace trainer
