// Reads lists of utterances: NeMo's manifests, and Flashlight's list files, each line of which has an id, an
// audio path, a duration in milliseconds and the words.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "trainer/data/data_file.h"
#include "trainer/speech/audio.h"

namespace trainer {

// A listed duration that is this close to the audio's is taken to be rounded.
inline constexpr double kDurationSlackSeconds = 0.1;

struct Utterance {
  std::shared_ptr<const std::string> list;
  int64_t line = 0;
  std::string id;
  std::string audio;  // A relative path has been joined to the list's folder.
  std::optional<double> listed_ms;
  // These choose a part of the audio file. Only a manifest has them.
  std::optional<double> offset_seconds;
  std::optional<double> duration_seconds;
  std::string transcript;  // Words are separated by one space.
  std::string fault;       // This is empty unless the utterance cannot be used.

  // CorpusCheck fills in `file`, `part`, `audio_samples` and `target`.
  std::shared_ptr<const DataFile> file;  // The file tells whether the audio has changed since.
  AudioPart part;
  int64_t audio_samples = 0;
  std::vector<int32_t> target;

  // Returns a name such as "train.lst:12: sample a-7", or only the id of an utterance that is in no list.
  std::string name() const;
};

// A malformed line gives an utterance with a fault.
std::vector<Utterance> read_list(const std::string& path);

}  // namespace trainer
