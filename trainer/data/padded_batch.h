// How the payload begins if its samples differ in length, as those of a bidirectional model do.
#pragma once

#include "core/arena.h"

namespace trainer {

struct PaddedBatch {
  PaddedBatch(Arena& arena, int64_t size) : lengths(arena.take(DType::kI32, size)) {}

  Tensor lengths;  // [B]: the rows of each sample that are not padding
};

}  // namespace trainer
