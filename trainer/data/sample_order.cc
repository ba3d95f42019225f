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

}  // namespace trainer
