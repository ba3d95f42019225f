// Divides data positions into epochs: says which of them are trained on ("taken"), and where a batch has to
// end.
#pragma once

#include <cstdint>
#include <optional>

namespace trainer {

// Positions that are not taken are stepped over, and keep their numbers and their samples.
struct Epochs {
  int64_t size = 1;  // An epoch has this many positions.
  // If set, only this many positions of each epoch are trained on, and no batch spans two epochs.
  std::optional<int64_t> taken;

  // Returns `position` if it is taken, and otherwise the first position of the next epoch.
  int64_t next_taken(int64_t position) const;
  int64_t finished_at(int64_t position) const { return next_taken(position) / size; }
  int64_t taken_before(int64_t position) const { return batches_between(0, position, /*batch_size=*/1); }
  // Returns the end of the batch that starts at the taken position `first`. The batch is short if `end` or
  // the end of its epoch comes early.
  int64_t end_of_batch(int64_t first, int64_t end, int64_t batch_size) const;

  // For the batches that follow each other from `first`, these return how many start before `end`, and where
  // the batch `index` starts.
  int64_t batches_between(int64_t first, int64_t end, int64_t batch_size) const;
  int64_t start_of_batch(int64_t first, int64_t index, int64_t batch_size) const;

  bool operator==(const Epochs&) const = default;
};

}  // namespace trainer
