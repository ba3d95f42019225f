// The fewest insertions, deletions and substitutions that turn one sequence into another.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

namespace trainer {

template <typename Sequence>
int64_t edit_distance(const Sequence& from, const Sequence& to) {
  std::vector<int64_t> row(to.size() + 1);  // From the items so far, to each prefix of `to`.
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
