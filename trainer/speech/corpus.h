// Checks utterances against their audio and a model's tokens, so that training meets no bad one.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "trainer/data/source.h"
#include "trainer/speech/sample_list.h"
#include "trainer/speech/speech_format.h"

namespace trainer {

struct CorpusCheck {
  const SpeechFormat& format;
  const Lexicon& lexicon;
  int64_t conv_stride = 1;
  bool decodes = true;  // If this is false, only the files' headers are read.
  std::optional<double> max_seconds;
  int64_t threads = 1;

  // Gives each utterance its length and its target, or a fault.
  void run(std::span<Utterance> utterances) const;
};

// Returns every token that the transcripts are spelt with, in bytewise order.
std::vector<std::string> tokens_in(std::span<const Utterance> utterances, const Lexicon& lexicon);

// The fingerprint covers the ids, lengths and transcripts of checked utterances, but not where their files
// lie.
Fingerprint fingerprint_of(const std::string& path, std::span<const Utterance> utterances);

}  // namespace trainer
