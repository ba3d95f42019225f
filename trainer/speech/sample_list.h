// Flashlight's list files: on each line an id, an audio path, a duration in milliseconds and the words.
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
  std::string audio;  // As this process can open it.
  double listed_ms = 0;
  std::string transcript;  // With one space between words.
  std::string fault;       // Why it cannot be used, if so.

  // Known once it has been checked.
  std::shared_ptr<const DataFile> file;  // Tells whether the audio has changed since.
  int64_t audio_samples = 0;
  std::vector<int32_t> target;

  // "train.lst:12: sample a-7", or only the id of one that is in no list.
  std::string name() const;
};

// A malformed line gives an utterance with a fault.
std::vector<Utterance> read_list(const std::string& path);

}  // namespace trainer
