#include "core/random.h"

#include <array>
#include <catch2/catch_test_macros.hpp>
#include <set>

namespace trainer {
namespace {

using Words = std::array<uint32_t, 4>;

Words words(const RandomBits& bits) { return std::to_array(bits.word); }

TEST_CASE("Philox4x32-10 gives Random123's known answers") {
  CHECK(words(philox({{0, 0, 0, 0}}, 0)) == Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(words(philox({{~0U, ~0U, ~0U, ~0U}}, ~uint64_t{0})) ==
        Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});
  CHECK(words(philox({{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}}, 0x299f31d0a4093822)) ==
        Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
}

TEST_CASE("every part of a key, subject and group changes the bits") {
  constexpr uint64_t kHigh = uint64_t{1} << 32;
  const std::set<Words> draws = {
      words(random_bits({}, 0, 0)),
      words(random_bits({.seed = 1}, 0, 0)),
      words(random_bits({.seed = kHigh}, 0, 0)),
      words(random_bits({.purpose = Purpose::kDataOrder}, 0, 0)),
      words(random_bits({.site = 1}, 0, 0)),
      words(random_bits({.site = 256}, 0, 0)),
      words(random_bits({}, 1, 0)),
      words(random_bits({}, kHigh, 0)),
      words(random_bits({}, 0, 1)),
      words(random_bits({}, 0, kHigh)),
  };
  CHECK(draws.size() == 10);
}

// The statistical bounds below are five standard errors.

TEST_CASE("dropout drops at its rate in every lane, independently, and keeps the mean") {
  constexpr int kGroups = 40000;
  constexpr int kLanes = DropoutMask::kGroupSize;
  const DropoutMask mask(0.2, {.seed = 7});
  std::array<std::array<double, kLanes>, kLanes> both_dropped{};
  double mean = 0;
  for (int group = 0; group < kGroups; ++group) {
    std::array<float, kLanes> factors{};
    for (int lane = 0; lane < kLanes; ++lane) factors.at(lane) = mask.factor(3, group * kLanes + lane);
    for (int a = 0; a < kLanes; ++a) {
      mean += double{factors.at(a)} / kGroups / kLanes;
      for (int b = 0; b < kLanes; ++b) both_dropped.at(a).at(b) += factors.at(a) + factors.at(b) == 0 ? 1 : 0;
    }
  }
  for (int a = 0; a < kLanes; ++a) {
    for (int b = 0; b < kLanes; ++b) {
      const double rate = a == b ? 0.2 : 0.2 * 0.2;
      CHECK(std::abs(both_dropped.at(a).at(b) / kGroups - rate) < 5 * std::sqrt(rate * (1 - rate) / kGroups));
    }
  }
  CHECK(std::abs(mean - 1) < 5 * 0.5 / std::sqrt(kGroups * kLanes));
}

TEST_CASE("a group's survivors are the elements whose 16 bits reach the threshold") {
  const DropoutMask mask(0.25, {});
  const RandomBits bits{{0x3fff4000, 0x40003fff, 0x0000ffff, 0x3fff0000}};
  CHECK(mask.survivors(bits) == 0b00011001);
  for (int lane = 0; lane < DropoutMask::kGroupSize; ++lane) {
    CHECK(mask.factor(bits, lane) == ((mask.survivors(bits) >> lane & 1) != 0 ? mask.scale() : 0));
  }
}

TEST_CASE("a mask with no probability is off") {
  CHECK_FALSE(DropoutMask().active());
  CHECK_FALSE(DropoutMask(0, {}).active());
  CHECK(DropoutMask().factor(1, 2) == 1);
}

TEST_CASE("normals have the first four moments of a standard normal") {
  constexpr int kCount = 400000;
  std::array<double, 5> moments{};
  for (int group = 0; group < kCount / kNormalsPerGroup; ++group) {
    for (const double value : random_normals({.seed = 5}, 9, group).value) {
      for (int power = 1; power <= 4; ++power) moments.at(power) += std::pow(value, power) / kCount;
    }
  }
  CHECK(std::abs(moments[1]) < 5 * std::sqrt(1.0 / kCount));
  CHECK(std::abs(moments[2] - 1) < 5 * std::sqrt(2.0 / kCount));
  CHECK(std::abs(moments[3]) < 5 * std::sqrt(15.0 / kCount));
  CHECK(std::abs(moments[4] - 3) < 5 * std::sqrt(96.0 / kCount));
}

}  // namespace
}  // namespace trainer
