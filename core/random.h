// Randomness as a pure function (Philox4x32-10) of seed, purpose, site, sample and element.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/arithmetic.h"

namespace trainer {

// Stored runs depend on these numbers and on the rest of this file: a change alters their masks and data
// order.
enum class Purpose : uint8_t {
  kInitialWeights = 0,
  kDataOrder = 1,
  kEmbeddingDropout = 2,
  kAttentionDropout = 3,
  kAttentionOutputDropout = 4,
  kFeedForwardDropout = 5,
  kRounding = 6,
  kSampling = 8,
  kAdapterDropout = 9,
  kFrequencyMask = 16,
  kTimeMask = 17,
  kLengthOrder = 18,
};

// Names one family of random numbers.
struct RandomKey {
  uint64_t seed = 0;
  Purpose purpose = Purpose::kInitialWeights;
  uint16_t site = 0;  // The layer, or the adapter.
};

struct RandomBits {
  uint32_t word[4];
};

TRAINER_HOST_DEVICE inline RandomBits philox(RandomBits counter, uint64_t key) {
  auto key0 = static_cast<uint32_t>(key);
  auto key1 = static_cast<uint32_t>(key >> 32);
  for (int round = 0; round < 10; ++round) {
    const uint64_t a = uint64_t{0xD2511F53U} * counter.word[0];
    const uint64_t b = uint64_t{0xCD9E8D57U} * counter.word[2];
    counter = {{static_cast<uint32_t>(b >> 32) ^ counter.word[1] ^ key0, static_cast<uint32_t>(b),
                static_cast<uint32_t>(a >> 32) ^ counter.word[3] ^ key1, static_cast<uint32_t>(a)}};
    key0 += 0x9E3779B9U;
    key1 += 0xBB67AE85U;
  }
  return counter;
}

// 128 bits for group number `group` (below 2^40) of a subject: a global sample, a tensor or an epoch.
TRAINER_HOST_DEVICE inline RandomBits random_bits(const RandomKey& key, uint64_t subject, uint64_t group) {
  const uint32_t tag = static_cast<uint32_t>(key.purpose) << 24 | uint32_t{key.site} << 8;
  return philox({{static_cast<uint32_t>(group), tag | static_cast<uint32_t>(group >> 32),
                  static_cast<uint32_t>(subject), static_cast<uint32_t>(subject >> 32)}},
                key.seed);
}

inline constexpr int kNormalsPerGroup = 4;

struct Normals {
  float value[kNormalsPerGroup];
};

// Elements [4 * group, 4 * group + 4) of a standard normal sequence, by the Box-Muller transform.
TRAINER_HOST_DEVICE inline Normals random_normals(const RandomKey& key, uint64_t subject, uint64_t group) {
  const RandomBits bits = random_bits(key, subject, group);
  Normals normals{};
  for (int i = 0; i < kNormalsPerGroup; i += 2) {
    const float radius = sqrtf(-2.0F * logf(static_cast<float>((bits.word[i] >> 8) + 1) * 0x1p-24F));
    const float angle = static_cast<float>(bits.word[i + 1] >> 8) * (6.2831853F * 0x1p-24F);
    normals.value[i] = radius * cosf(angle);
    normals.value[i + 1] = radius * sinf(angle);
  }
  return normals;
}

// Element e of a sample is decided by 16 bits of group e / 8, so one draw covers a 16-byte vector.
class DropoutMask {
 public:
  static constexpr int kGroupSize = 8;

  DropoutMask() = default;
  // The probability is rounded down to a multiple of 2^-16.
  DropoutMask(double probability, const RandomKey& key)
      : key_(key),
        threshold_(static_cast<uint32_t>(probability * 65536.0)),
        scale_(65536.0F / static_cast<float>(65536 - threshold_)) {}

  TRAINER_HOST_DEVICE bool active() const { return threshold_ != 0; }

  TRAINER_HOST_DEVICE RandomBits draw(int64_t sample, int64_t group) const {
    return random_bits(key_, static_cast<uint64_t>(sample), static_cast<uint64_t>(group));
  }

  // What element `lane` of a drawn group is multiplied by: 0 or 1 / (1 - p).
  TRAINER_HOST_DEVICE float factor(const RandomBits& bits, int lane) const {
    // Selected, not indexed: a run-time index would move the words out of a GPU's registers.
    const uint32_t low = (lane & 2) != 0 ? bits.word[1] : bits.word[0];
    const uint32_t high = (lane & 2) != 0 ? bits.word[3] : bits.word[2];
    const uint32_t word = (lane & 4) != 0 ? high : low;
    return ((word >> (16 * (lane & 1))) & 0xffffU) < threshold_ ? 0.0F : scale_;
  }

  // Returns the mask of a whole group: bit `lane` is set if that element is multiplied by `scale()`.
  TRAINER_HOST_DEVICE uint32_t survivors(const RandomBits& bits) const {
    uint32_t result = 0;
    for (int lane = 0; lane < kGroupSize; ++lane) {
      if (bits.word[lane / 2] << (lane % 2 == 0 ? 16 : 0) >= threshold_ << 16) result |= 1U << lane;
    }
    return result;
  }
  TRAINER_HOST_DEVICE float scale() const { return scale_; }

  TRAINER_HOST_DEVICE float factor(int64_t sample, int64_t element) const {
    return factor(draw(sample, element / kGroupSize), static_cast<int>(element % kGroupSize));
  }

 private:
  RandomKey key_;
  uint32_t threshold_ = 0;
  float scale_ = 1.0F;
};

// The element number of an attention probability within its sample. Each query starts a new group.
TRAINER_HOST_DEVICE constexpr int64_t attention_element(int64_t head, int64_t query, int64_t key,
                                                        int64_t length) {
  return (head * length + query) * round_up(length, DropoutMask::kGroupSize) + key;
}

}  // namespace trainer
