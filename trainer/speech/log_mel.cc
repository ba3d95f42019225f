#include "trainer/speech/log_mel.h"

#include <algorithm>
#include <bit>
#include <complex>
#include <eigen3/unsupported/Eigen/FFT>
#include <numbers>
#include <numeric>

namespace trainer {
namespace {

constexpr double kFullScale = 32768;
constexpr double kPreEmphasis = 0.97;

double mel_of(double hz) { return 2595 * std::log10(1 + hz / 700); }
double hz_of(double mel) { return 700 * (std::pow(10, mel / 2595) - 1); }

std::vector<float> normalized(const std::vector<double>& values) {
  const auto count = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  const double deviation = squares > 0 ? std::sqrt(squares / count) : 1;
  std::vector<float> result(values.size());
  std::ranges::transform(values, result.begin(),
                         [&](double value) { return static_cast<float>((value - mean) / deviation); });
  return result;
}

}  // namespace

Featurizer::Featurizer(const FeatureOptions& options)
    : options_(options),
      fft_size_(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(options.frame_samples())))),
      window_(options.frame_samples()),
      filters_(options.mel_bins) {
  for (size_t i = 0; i < window_.size(); ++i) {
    const double angle =
        2 * std::numbers::pi * static_cast<double>(i) / static_cast<double>(window_.size() - 1);
    window_[i] = kFullScale * (0.54 - 0.46 * std::cos(angle));
  }
  const auto corner = [&](int64_t index) {
    const double mel = std::lerp(mel_of(options.low_hz), mel_of(options.high_hz),
                                 static_cast<double>(index) / static_cast<double>(options.mel_bins + 1));
    return hz_of(mel) * static_cast<double>(fft_size_) / static_cast<double>(options.sample_rate);
  };
  for (int64_t index = 0; index < options.mel_bins; ++index) {
    const double left = corner(index);
    const double peak = corner(index + 1);
    const double right = corner(index + 2);
    Filter& filter = filters_[index];
    filter.first_bin = static_cast<int64_t>(std::ceil(left));
    for (int64_t bin = filter.first_bin; bin <= std::min(static_cast<int64_t>(right), fft_size_ / 2); ++bin) {
      const auto place = static_cast<double>(bin);
      filter.weights.push_back(std::min((place - left) / (peak - left), (right - place) / (right - peak)));
    }
  }
}

std::vector<float> Featurizer::features_of(std::span<const float> audio) const {
  Eigen::FFT<double> fft;
  fft.SetFlag(Eigen::FFT<double>::HalfSpectrum);
  std::vector<double> frame(fft_size_);
  std::vector<std::complex<double>> spectrum(fft_size_ / 2 + 1);
  std::vector<double> magnitudes(spectrum.size());
  const int64_t frames = options_.frames_in(std::ssize(audio));
  std::vector<double> values;
  values.reserve(frames * options_.mel_bins);
  for (int64_t index = 0; index < frames; ++index) {
    const float* samples = &audio[index * options_.hop_samples()];
    for (size_t i = 0; i < window_.size(); ++i) {
      frame[i] = (samples[i] - kPreEmphasis * samples[i > 0 ? i - 1 : 0]) * window_[i];
    }
    fft.fwd(spectrum.data(), frame.data(), fft_size_);
    // This is several times faster than std::abs and std::norm, which guard against an overflow that cannot
    // occur.
    std::ranges::transform(spectrum, magnitudes.begin(), [](std::complex<double> bin) {
      return std::sqrt(bin.real() * bin.real() + bin.imag() * bin.imag());
    });
    for (const Filter& filter : filters_) {
      const double sum = std::inner_product(filter.weights.begin(), filter.weights.end(),
                                            magnitudes.begin() + filter.first_bin, 0.0);
      values.push_back(std::log(std::max(sum, 1.0)));
    }
  }
  return normalized(values);
}

}  // namespace trainer
