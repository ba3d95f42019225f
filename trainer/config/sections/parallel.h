// The `parallel` keys.
#pragma once

#include "trainer/config/section.h"

namespace trainer {

struct ParallelSection {
  bool async_grad_allreduce = true;
  double grad_allreduce_chunk_size_mb = 125;
};

void declare(KeyTable& t, ParallelSection& c);

}  // namespace trainer
