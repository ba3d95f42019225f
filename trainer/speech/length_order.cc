#include "trainer/speech/length_order.h"

#include <algorithm>
#include <bit>

#include "core/random.h"
#include "trainer/data/sample_order.h"

namespace trainer {
namespace {

// Samples are shuffled among this many batches of neighbouring lengths.
constexpr int64_t kBatchesInPool = 4;

// Makes the random choices of one epoch.
struct Shuffle {
  uint64_t seed;
  int64_t epoch;
  int64_t batch_size;

  int64_t permute(int64_t index, int64_t count, int64_t group) const {
    const RandomBits bits = random_bits({seed, Purpose::kLengthOrder}, epoch, group);
    return SampleOrder{count, true, uint64_t{bits.word[0]} << 32 | bits.word[1]}.sample_at(index);
  }

  // Shuffles the first `batches` batches of `size` samples, and then each pool.
  int64_t rank_at(int64_t place, int64_t size, int64_t batches) const {
    if (place / batch_size < batches) {
      place = permute(place / batch_size, batches, 0) * batch_size + place % batch_size;
    }
    const int64_t pool_size = kBatchesInPool * batch_size;
    const int64_t first = place - place % pool_size;
    return first + permute(place - first, std::min(pool_size, size - first), 1 + place / pool_size);
  }
};

}  // namespace

int64_t LengthOrder::rank_at(int64_t position) const {
  const int64_t place = position % size;
  if (!seed) return place;
  const Shuffle shuffle{*seed, position / size, batch_size};
  if (runs_on) {
    // The epoch opens with what completes the last one's batch, and may close with a part of a batch.
    const int64_t epoch_start = position - place;
    const int64_t opening = std::min(size, round_up(epoch_start, batch_size) - epoch_start);
    return shuffle.rank_at((place - opening + size) % size, size, (size - opening) / batch_size);
  }
  // The incomplete batch may be dropped, so each epoch takes it from another stretch of lengths.
  const int64_t rest = size % batch_size;
  const int64_t whole = size - rest;
  const int64_t stretch = shuffle.permute(0, whole + 1, /*group=*/size + 1);
  if (place >= whole) return stretch + place - whole;
  const int64_t rank = shuffle.rank_at(place, whole, whole / batch_size);
  return rank < stretch ? rank : rank + rest;
}

int64_t bucket_length(int64_t rows) {
  const auto octave = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(rows)));
  return round_up(rows, std::max<int64_t>(octave / 8, 4));
}

}  // namespace trainer
