// The `speech` keys. All are null in a text run; a speech run fills in their defaults.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "trainer/config/section.h"

namespace trainer {

struct SpecAugmentSection {
  std::optional<int64_t> start_step;
  std::optional<int64_t> freq_masks;
  std::optional<int64_t> freq_width;
  std::optional<int64_t> time_masks;
  std::optional<int64_t> time_width;
  std::optional<double> time_share;
};

struct SpeechSection {
  std::optional<std::string> tokens;
  std::optional<std::string> lexicon;
  std::optional<std::string> word_separator;
  std::optional<int64_t> sample_rate;
  std::optional<double> frame_ms;
  std::optional<double> hop_ms;
  std::optional<int64_t> mel_bins;
  std::optional<double> low_hz;
  std::optional<double> high_hz;
  std::optional<int64_t> conv_kernel;
  std::optional<int64_t> conv_stride;
  std::optional<std::string> ctc_norm;
  std::optional<bool> ctc_norm_sqrt;
  SpecAugmentSection spec_augment;
  std::optional<double> train_eval_percent;
  std::optional<double> max_seconds;
  std::optional<std::string> check_audio;
  std::optional<int64_t> workers;
  std::optional<int64_t> cache_mb;
};

void declare(KeyTable& t, SpeechSection& c);

}  // namespace trainer
