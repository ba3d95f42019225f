#include "trainer/speech/length_order.h"

#include <algorithm>
#include <bit>

#include "core/random.h"
#include "trainer/data/sample_order.h"

namespace trainer {
namespace {

// So many batches of neighbouring lengths exchange their samples.
constexpr int64_t kBatchesInPool = 4;

}  // namespace

int64_t LengthOrder::rank_at(int64_t position) const {
  int64_t place = position % size;
  if (!seed) return place;
  const auto permute = [&](int64_t index, int64_t count, int64_t group) {
    const RandomBits bits = random_bits({*seed, Purpose::kLengthOrder}, position / size, group);
    return SampleOrder{count, true, uint64_t{bits.word[0]} << 32 | bits.word[1]}.sample_at(index);
  };

  // The epoch opens with what completes the last one's batch, and may close with a part of a batch.
  const int64_t epoch_start = position - place;
  const int64_t opening = std::min(size, round_up(epoch_start, batch_size) - epoch_start);
  const int64_t batches = (size - opening) / batch_size;
  place = (place - opening + size) % size;
  if (place / batch_size < batches) {
    place = permute(place / batch_size, batches, 0) * batch_size + place % batch_size;
  }

  const int64_t pool_size = kBatchesInPool * batch_size;
  const int64_t first = place - place % pool_size;
  return first + permute(place - first, std::min(pool_size, size - first), 1 + place / pool_size);
}

int64_t bucket_length(int64_t rows) {
  const auto octave = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(rows)));
  return round_up(rows, std::max<int64_t>(octave / 8, 4));
}

}  // namespace trainer
