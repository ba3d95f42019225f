#include "core/dtype.h"

#include <array>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstring>
#include <limits>

namespace trainer {
namespace {

template <typename T>
int patterns_that_change_in_a_round_trip() {
  int changed = 0;
  for (int bits = 0; bits <= 0xffff; ++bits) {
    const float wide = to_float(T{static_cast<uint16_t>(bits)});
    const T back = from_float<T>(wide);
    changed += (std::isnan(wide) ? std::isnan(to_float(back)) : back.bits == bits) ? 0 : 1;
  }
  return changed;
}

TEST_CASE("every 16-bit value survives a round trip through fp32") {
  CHECK(patterns_that_change_in_a_round_trip<BFloat16>() == 0);
  CHECK(patterns_that_change_in_a_round_trip<Float16>() == 0);
}

TEST_CASE("bf16 rounds to nearest even, and overflows to infinity") {
  const auto bits = [](float value) { return from_float<BFloat16>(value).bits; };
  CHECK(bits(1 + 0x1p-8F) == 0x3f80);
  CHECK(bits(1 + 0x1p-8F + 0x1p-23F) == 0x3f81);
  CHECK(bits(1 + 0x3p-8F) == 0x3f82);
  CHECK(bits(-0.0F) == 0x8000);
  CHECK(bits(0x1p-133F) == 0x0001);
  CHECK(bits(-std::numeric_limits<float>::max()) == 0xff80);
}

TEST_CASE("fp16 rounds to nearest even, through its subnormals and up to infinity") {
  const auto bits = [](float value) { return from_float<Float16>(value).bits; };
  CHECK(bits(1 + 0x1p-11F) == 0x3c00);
  CHECK(bits(1 + 0x3p-11F) == 0x3c02);
  CHECK(bits(65519.0F) == 0x7bff);
  CHECK(bits(65520.0F) == 0x7c00);
  CHECK(bits(0x1p-25F) == 0x0000);
  CHECK(bits(0x1.000002p-25F) == 0x0001);
  CHECK(bits(-0x3p-25F) == 0x8002);
  CHECK(to_float(Float16{0x03ff}) == 0x3ffp-24F);
}

TEST_CASE("a NaN stays one, wherever its payload lies") {
  for (const uint32_t pattern : {0x7f800001U, 0x7fffffffU, 0xffffffffU}) {
    CHECK(std::isnan(to_float(from_float<BFloat16>(std::bit_cast<float>(pattern)))));
    CHECK(std::isnan(to_float(from_float<Float16>(std::bit_cast<float>(pattern)))));
  }
}

TEST_CASE("convert reads unaligned memory") {
  const std::array<uint16_t, 2> halves = {0x3e00, 0xc000};  // 1.5 and -2
  std::array<char, 1 + sizeof(halves)> shifted{};
  std::memcpy(&shifted[1], halves.data(), sizeof(halves));
  std::array<uint16_t, 2> result{};
  convert(&shifted[1], DType::kF16, result.data(), DType::kBF16, 2);
  CHECK(result == std::array<uint16_t, 2>{0x3fc0, 0xc000});
}

}  // namespace
}  // namespace trainer
