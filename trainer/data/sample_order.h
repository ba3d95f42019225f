// Maps each position of a run to a sample. It is a pure function, so resuming anywhere costs the same.
#pragma once

#include <cstdint>

namespace trainer {

struct SampleOrder {
  int64_t size = 0;  // An epoch has this many samples.
  bool shuffle = false;
  uint64_t seed = 0;

  // Positions run on from one epoch into the next; with `shuffle`, each epoch has its own permutation.
  int64_t sample_at(int64_t position) const;

  bool operator==(const SampleOrder&) const = default;
};

// Cuts `size` samples into `count` even stretches, and picks one from the stretch `index`. The pick looks
// random, so that it cannot fall in step with a pattern in the data, but it depends on no seed.
int64_t spread_sample(int64_t index, int64_t count, int64_t size);

}  // namespace trainer
