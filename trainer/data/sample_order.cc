#include "trainer/data/sample_order.h"

#include <algorithm>
#include <bit>

#include "core/random.h"

namespace trainer {

// A Feistel network permutes the next even power of two, and is applied again until it lands in range.
int64_t SampleOrder::sample_at(int64_t position) const {
  if (!shuffle) return position % size;
  constexpr uint16_t kRounds = 8;
  const auto epoch = static_cast<uint64_t>(position / size);
  const auto count = static_cast<uint64_t>(size);
  // Halves of under 3 bits would give few distinct permutations.
  const int half_bits = std::max(3, (static_cast<int>(std::bit_width(count - 1)) + 1) / 2);
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  auto index = static_cast<uint64_t>(position % size);
  do {
    for (uint16_t round = 0; round < kRounds; ++round) {
      const uint64_t right = index & mask;
      const uint64_t noise = random_bits({seed, Purpose::kDataOrder, round}, epoch, right).word[0] & mask;
      index = right << half_bits | ((index >> half_bits) ^ noise);
    }
  } while (index >= count);
  return static_cast<int64_t>(index);
}

int64_t spread_sample(int64_t index, int64_t count, int64_t size) {
  const auto start_of = [&](int64_t stretch) {
    return static_cast<int64_t>(__int128{size} * stretch / count);
  };
  const RandomBits bits = random_bits({0, Purpose::kDataOrder}, 0, static_cast<uint64_t>(index));
  const auto width = static_cast<uint64_t>(start_of(index + 1) - start_of(index));
  return start_of(index) + static_cast<int64_t>((uint64_t{bits.word[0]} << 32 | bits.word[1]) % width);
}

}  // namespace trainer
