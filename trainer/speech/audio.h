// Reads WAV and FLAC files, through libsndfile. Any fault is an InputError that names the file.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace trainer {

// A range of a file's samples.
struct AudioPart {
  int64_t first = 0;
  std::optional<int64_t> count;  // Without it, the part reaches to the file's end.

  auto operator<=>(const AudioPart&) const = default;
};

// Returns samples from -1 to 1, with the channels averaged.
std::vector<float> read_audio(const std::string& path, int64_t sample_rate, const AudioPart& part = {});

// Returns how many samples the whole file has. It reads only the header, if that states the length.
int64_t count_audio_samples(const std::string& path, int64_t sample_rate);

}  // namespace trainer
