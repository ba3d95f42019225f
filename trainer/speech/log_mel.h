// Computes log-mel filterbank features, as Flashlight's `mfsc` defines them.
#pragma once

#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

namespace trainer {

struct FeatureOptions {
  int64_t sample_rate = 16000;
  double frame_ms = 25;
  double hop_ms = 10;
  int64_t mel_bins = 80;
  double low_hz = 0;
  double high_hz = 8000;

  int64_t samples_in(double ms) const { return std::llround(ms * static_cast<double>(sample_rate) / 1000); }
  int64_t frame_samples() const { return samples_in(frame_ms); }
  int64_t hop_samples() const { return samples_in(hop_ms); }
  int64_t frames_in(int64_t samples) const {
    return samples < frame_samples() ? 0 : 1 + (samples - frame_samples()) / hop_samples();
  }
  double seconds_in(int64_t samples) const {
    return static_cast<double>(samples) / static_cast<double>(sample_rate);
  }
};

// Any number of threads may share one featurizer.
class Featurizer {
 public:
  explicit Featurizer(const FeatureOptions& options);

  // Returns [frames, mel_bins] values, normalised together to a mean of 0 and a standard deviation of 1.
  std::vector<float> features_of(std::span<const float> audio) const;

 private:
  struct Filter {
    int64_t first_bin = 0;
    std::vector<double> weights;
  };

  FeatureOptions options_;
  int64_t fft_size_;
  std::vector<double> window_;
  std::vector<Filter> filters_;
};

}  // namespace trainer
