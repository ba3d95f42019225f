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

  // Were no batch skipped from here on.
  int64_t steps_left(int64_t step, int64_t samples) const;
  // Those of the whole run, likewise.
  int64_t samples_trained() const;

  int64_t max_steps = 0;
  int64_t max_samples = 0;  // The data position at which max_epochs ends.
  int64_t batch_size = 1;
  Epochs epochs;
};

// Whether a batch may span two epochs.
bool batches_run_on(const Config& config);
// Where they may not: refuses an epoch without a batch.
void check_epochs(const Config& config, int64_t epoch_samples);
// Likewise: an epoch's steps, and how many samples it takes.
std::string describe_epochs(const Config& config, int64_t epoch_samples);

}  // namespace trainer
