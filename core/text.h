// Formats, parses and compares short texts, such as the numbers in messages and the names of keys.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace trainer {

// Returns a text such as "1,204,771".
std::string with_commas(int64_t value);

// Returns a text such as "512 B", "3.1 MiB" or "74.5 GiB".
std::string byte_size(int64_t bytes);

// Only ASCII letters are changed.
std::string lowercase(std::string_view text);

// Returns nothing unless all of `text` is one decimal integer.
std::optional<int64_t> parse_integer(std::string_view text);

// Empty fields are kept, so there is always at least one.
std::vector<std::string> split_fields(std::string_view text, char separator);

// Returns the fewest insertions, deletions and substitutions that turn one sequence into the other.
template <typename Sequence>
int64_t edit_distance(const Sequence& from, const Sequence& to) {
  // row[i] is the distance from the items seen so far to the first i items of `to`.
  std::vector<int64_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const auto& item : from) {
    int64_t diagonal = row[0]++;
    for (size_t i = 0; i < to.size(); ++i) {
      const int64_t substituted = diagonal + (item == to[i] ? 0 : 1);
      diagonal = std::exchange(row[i + 1], std::min({substituted, row[i] + 1, row[i + 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace trainer
