// Reads Flashlight's list files. Each line has an id, an audio path, a duration in milliseconds and the
// words.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "trainer/data/data_file.h"

namespace trainer {

struct Utterance {
  std::shared_ptr<const std::string> list;
  int64_t line = 0;
  std::string id;
  std::string audio;  // A relative path has been joined to the list's folder.
  double listed_ms = 0;
  std::string transcript;  // Words are separated by one space.
  std::string fault;       // This is empty unless the utterance cannot be used.

  // CorpusCheck fills in `file`, `audio_samples` and `target`.
  std::shared_ptr<const DataFile> file;  // The file tells whether the audio has changed since.
  int64_t audio_samples = 0;
  std::vector<int32_t> target;

  // Returns a name such as "train.lst:12: sample a-7", or only the id of an utterance that is in no list.
  std::string name() const;
};

// A malformed line gives an utterance with a fault.
std::vector<Utterance> read_list(const std::string& path);

}  // namespace trainer
