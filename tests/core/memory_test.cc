// Tensor views and arenas.
#include <array>
#include <catch2/catch_test_macros.hpp>

#include "core/arena.h"
#include "core/tensor.h"

namespace trainer {
namespace {

struct Pair {
  Tensor first;
  Tensor second;

  Pair(Arena& arena, int64_t rows)
      : first(arena.take(DType::kBF16, rows, 3)), second(arena.take(DType::kF32, 64)) {}
};

TEST_CASE("views stay inside their tensor and keep its type") {
  std::array<float, 12> values{};
  const Tensor matrix = host_tensor(values.data(), 12).reshape(4, 3);
  const Tensor rows = matrix.slice_rows(1, 2);
  CHECK(rows.as<float>() == &values[3]);
  CHECK(rows.bytes() == 24);
  CHECK(Tensor{}.as<float>() == nullptr);
  CHECK_THROWS_AS(matrix.slice_rows(3, 2), Error);
  CHECK_THROWS_AS(matrix.slice(-1, 2), Error);
  CHECK_THROWS_AS(matrix.reshape(5, 3), Error);
  CHECK_THROWS_AS(matrix.as<int32_t>(), Error);
}

TEST_CASE("a layout fits the bytes counted for it, aligned, and no fewer") {
  std::array<uint8_t, 768> memory{};
  CHECK(layout_bytes<Pair>(43) == 768);
  const auto pair = lay_out<Pair>(host_tensor(memory.data(), 768), 43);
  CHECK(pair.first.data == memory.data());
  CHECK(pair.second.data == &memory[512]);
  CHECK_THROWS_AS(lay_out<Pair>(host_tensor(memory.data(), 767), 43), Error);
}

TEST_CASE("a counting arena plans past 2^32 bytes with no memory") {
  Arena arena;
  const Tensor tensor = arena.take(DType::kF32, 65536, 50304);
  CHECK(tensor.slice_rows(65535, 1).data == nullptr);
  CHECK(arena.used() == 13'186'891'776);
}

}  // namespace
}  // namespace trainer
