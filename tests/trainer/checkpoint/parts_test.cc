#include "trainer/checkpoint/parts.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <numeric>

#include "trainer/checkpoint/part_writer.h"
#include "trainer/checkpoint/replica_check.h"

namespace trainer {
namespace {

using Catch::Matchers::ContainsSubstring;

const std::vector<int64_t> kShape = {5, 7};

// A file for each region of a tensor whose elements are their own indices.
StoredParts store(const std::vector<Region>& regions) {
  static int files = 0;
  StoredParts parts;
  for (const Region& region : regions) {
    std::vector<float> window;
    for (int64_t row = 0; row < 5; ++row) {
      for (int64_t column = 0; column < region.columns; ++column)
        window.push_back(7 * row + region.column + column);
    }
    const auto file = std::filesystem::path(std::getenv("TEST_TMPDIR")) / std::to_string(files++);
    write_durably(file, part_file_header({{"a/b", "w", kShape, region}}),
                  {reinterpret_cast<const char*>(&window[region.first]), region.count * sizeof(float)});
    parts.add(file);
  }
  return parts;
}

TEST_CASE("every range of a tensor comes back from any cut into parts") {
  const std::vector<std::vector<Region>> cuts = {
      {{0, 35, 0, 7}},
      {{9, 25, 0, 7}, {0, 9, 0, 7}, {34, 1, 0, 7}},
      {{0, 15, 0, 3}, {0, 20, 3, 4}},
      {{0, 4, 0, 3}, {4, 11, 0, 3}, {0, 5, 3, 1}, {8, 7, 4, 3}, {0, 8, 4, 3}}};
  for (const std::vector<Region>& regions : cuts) {
    const StoredParts parts = store(regions);
    CHECK(parts.has("a/b/w"));
    for (int64_t first = 0; first < 35; ++first) {
      for (int64_t count = 1; first + count <= 35; ++count) {
        std::vector<float> values(count, -1);
        std::vector<float> expected(count);
        std::iota(expected.begin(), expected.end(), static_cast<float>(first));
        parts.read("a/b/w", kShape, first, values);
        REQUIRE(values == expected);
      }
    }
  }
}

TEST_CASE("a tensor that is missing, incomplete or of another shape is refused") {
  const StoredParts parts = store({{0, 15, 0, 3}, {0, 19, 3, 4}});
  std::vector<float> values(35);
  CHECK_THROWS_WITH(parts.read("w", kShape, 0, values), ContainsSubstring("w is missing"));
  CHECK_THROWS_WITH(parts.read("a/b/w", kShape, 0, values), ContainsSubstring("do not make it up"));
  CHECK_THROWS_WITH(parts.read("a/b/w", {7, 5}, 0, values), ContainsSubstring("has shape [5, 7]"));
}

TEST_CASE("only ranks that hold the same tensor are compared, and the odd one out is named") {
  CHECK(describe_drift({{{"a", 1}, {"tied", 5}}, {{"b", 2}, {"tied", 5}}}).empty());
  CHECK(describe_drift({{{"a", 1}, {"tied", 6}}, {{"b", 2}, {"tied", 5}}, {{"a", 1}}, {{"tied", 5}}}) ==
        "tied on rank 0 differs from its copy on rank 1");
}

}  // namespace
}  // namespace trainer
