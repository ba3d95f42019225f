// An utterance, as `trainer data` shows it.
#pragma once

#include <string>

#include "trainer/speech/speech_dataset.h"

namespace trainer {

std::string utterance_lines(const SpeechDataset& dataset, int64_t sample);

// Each has a comma before it. The features are those before SpecAugment.
std::string utterance_json_fields(const SpeechDataset& dataset, int64_t sample);

}  // namespace trainer
