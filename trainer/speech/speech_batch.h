// What a speech micro-batch takes to the device, and what comes back.
#pragma once

#include <cstdint>

#include "core/arena.h"

namespace trainer {

// Bounds over all of a run's sets.
struct SpeechBounds {
  int64_t frames = 1;
  int64_t labels = 1;
  int64_t mel_bins = 1;
};

struct SpeechBatch {
  static constexpr int64_t kFiller = -1;

  SpeechBatch(Arena& arena, int64_t size, const SpeechBounds& bounds)
      : lengths(arena.take(DType::kI32, size)),
        samples(arena.take(DType::kI64, size)),
        frame_starts(arena.take(DType::kI32, size + 1)),
        target_lengths(arena.take(DType::kI32, size)),
        weights(arena.take(DType::kF32, size)),
        targets(arena.take(DType::kI32, size, bounds.labels)),
        features(arena.take(DType::kF32, size * bounds.frames, bounds.mel_bins)) {}

  Tensor lengths;         // [B]: the rows of each sample that are not padding
  Tensor samples;         // [B]: their numbers in the dataset, or kFiller
  Tensor frame_starts;    // [B + 1]
  Tensor target_lengths;  // [B]
  Tensor weights;         // [B]: what each loss is multiplied by
  Tensor targets;         // [B, L]
  Tensor features;        // [frames, F]: the samples one after another, without padding
};

struct SpeechResults {
  SpeechResults(Arena& arena, int64_t size, int64_t length)
      : losses(arena.take(DType::kF32, size)), path(arena.take(DType::kI32, size, length)) {}

  Tensor losses;  // [B]
  Tensor path;    // [B, T]: the likeliest class of each row
};

}  // namespace trainer
