// How long a run is, and how much of each epoch it takes.
#pragma once

#include <cstdint>
#include <string>

#include "trainer/config/config.h"
#include "trainer/data/epochs.h"

namespace trainer {

// A run ends at the first limit that it reaches.
struct RunLength {
  RunLength() = default;
  RunLength(const Config& config, int64_t epoch_samples);

  // Both counts assume that no further batch is skipped.
  int64_t steps_left(int64_t step, int64_t samples) const;
  int64_t samples_trained() const;

  int64_t max_steps = 0;
  int64_t max_samples = 0;  // The data position at which max_epochs ends.
  int64_t batch_size = 1;
  Epochs epochs;
};

// Whether a batch may span two epochs.
bool batches_span_epochs(const Config& config);
// Refuses settings that leave an epoch without a batch. It applies where batches do not span epochs.
void check_epochs(const Config& config, int64_t epoch_samples);
// Describes an epoch's steps and the samples that it takes, where batches do not span epochs.
std::string describe_epochs(const Config& config, int64_t epoch_samples);

}  // namespace trainer
