// Reads WAV and FLAC files, through libsndfile. Any fault is an InputError that names the file.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace trainer {

// In the range of -1 to 1, with the channels averaged.
std::vector<float> read_audio(const std::string& path, int64_t sample_rate);

// The size of that, from the header alone if it says.
int64_t count_audio_samples(const std::string& path, int64_t sample_rate);

}  // namespace trainer
