// Orders samples so that each global batch holds samples of nearly one length. The order is a pure function
// of the position.
#pragma once

#include <cstdint>
#include <optional>

namespace trainer {

struct LengthOrder {
  int64_t size = 0;  // An epoch has this many samples.
  int64_t batch_size = 1;
  std::optional<uint64_t> seed;  // Without a seed, every epoch goes from the longest to the shortest.
  bool runs_on = true;           // If this is set, a batch may span two epochs.

  // Returns the sample at a position, as its index from the longest. Each epoch has every sample once, and
  // its own batches in its own order. A batch that spans two epochs takes short samples from both.
  int64_t rank_at(int64_t position) const;
};

// Rounds a batch's length up by at most an eighth, or three rows, so that a run meets few shapes.
int64_t bucket_length(int64_t rows);

}  // namespace trainer
