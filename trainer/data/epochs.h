// How data positions fall into epochs: which of them are trained on, and where a batch has to end.
#pragma once

#include <cstdint>
#include <optional>

namespace trainer {

// Positions that are not taken are stepped over, and keep their numbers and their samples.
struct Epochs {
  int64_t size = 1;  // Positions in each.
  // Only the first so many of each are trained on, and no batch spans two. Without it, batches run on.
  std::optional<int64_t> taken;

  // `position`, or the next epoch's first if its own has no more to give.
  int64_t next_taken(int64_t position) const;
  int64_t finished_at(int64_t position) const { return next_taken(position) / size; }
  int64_t taken_before(int64_t position) const { return batches_between(0, position, /*batch_size=*/1); }
  // Of a batch that starts at a taken position. It is short if `end` comes early, or its epoch's end.
  int64_t end_of_batch(int64_t first, int64_t end, int64_t batch_size) const;

  // Of the batches that follow each other from `first`: how many start before `end`, and where one starts.
  int64_t batches_between(int64_t first, int64_t end, int64_t batch_size) const;
  int64_t start_of_batch(int64_t first, int64_t index, int64_t batch_size) const;

  bool operator==(const Epochs&) const = default;
};

}  // namespace trainer
