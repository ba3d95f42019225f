#include "trainer/data/text_batch.h"

#include <algorithm>
#include <numeric>
#include <span>

namespace trainer {

void TextBatch::sort_rows() const {
  const int32_t* ids = tokens.as<int32_t>();
  const std::span rows(rows_by_token.as<int32_t>(), static_cast<size_t>(rows_by_token.size()));
  std::iota(rows.begin(), rows.end(), 0);
  std::ranges::stable_sort(rows, {}, [ids](int32_t row) { return ids[row]; });
}

}  // namespace trainer
