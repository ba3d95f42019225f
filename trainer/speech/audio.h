// Reads WAV and FLAC files, through libsndfile. Any fault is an InputError that names the file.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace trainer {

// Returns samples from -1 to 1, with the channels averaged.
std::vector<float> read_audio(const std::string& path, int64_t sample_rate);

// Returns how many samples `read_audio` would give. It reads only the header, if that states the length.
int64_t count_audio_samples(const std::string& path, int64_t sample_rate);

}  // namespace trainer
