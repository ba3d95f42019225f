// SpecAugment's masks, as a pure function of the seed and a sample's place in the run, like dropout's.
#pragma once

#include <cstdint>

#include "core/random.h"

namespace trainer {

struct SpecAugment {
  // [begin, end)
  struct Band {
    int begin;
    int end;

    TRAINER_HOST_DEVICE bool holds(int index) const { return begin <= index && index < end; }
  };

  uint64_t seed = 0;
  int64_t first_update = 0;
  int frequency_masks = 0;
  int frequency_width = 0;  // The most bins in a mask, which must not exceed the number of bins.
  int time_masks = 0;
  int time_width = 0;     // The most frames in a mask.
  double time_share = 1;  // The largest share of a sample's frames that one mask may cover.

  TRAINER_HOST_DEVICE Band frequency_mask(int64_t sample, int mask, int bins) const {
    return draw(Purpose::kFrequencyMask, sample, mask, frequency_width, bins);
  }

  TRAINER_HOST_DEVICE Band time_mask(int64_t sample, int mask, int frames) const {
    const auto share = static_cast<int>(frames * time_share);
    return draw(Purpose::kTimeMask, sample, mask, share < time_width ? share : time_width, frames);
  }

 private:
  // The width is uniform from 1 to `widest`, and the start over all places where it fits.
  TRAINER_HOST_DEVICE Band draw(Purpose purpose, int64_t sample, int mask, int widest, int extent) const {
    if (widest == 0) return {0, 0};
    const RandomBits bits = random_bits({seed, purpose}, static_cast<uint64_t>(sample), mask);
    const int width = 1 + static_cast<int>(uint64_t{bits.word[0]} * widest >> 32);
    const auto begin = static_cast<int>(uint64_t{bits.word[1]} * (extent - width + 1) >> 32);
    return {begin, begin + width};
  }
};

}  // namespace trainer
