// The part of a logical tensor that one rank holds.
#pragma once

#include <cstdint>

#include "core/arithmetic.h"

namespace trainer {

// Elements [first, first + count) of the row-major matrix that columns [column, column + columns) of the
// tensor make up. A vector is one column.
struct Region {
  int64_t first = 0;
  int64_t count = 0;
  int64_t column = 0;
  int64_t columns = 1;

  // Where the region's element `i` lies in the whole tensor, which has `all_columns`.
  TRAINER_HOST_DEVICE int64_t logical_index(int64_t i, int64_t all_columns) const {
    const int64_t at = first + i;
    return columns == all_columns ? at : at / columns * all_columns + column + at % columns;
  }

  bool operator==(const Region&) const = default;
};

}  // namespace trainer
