#include "trainer/config/sections/parallel.h"

#include "trainer/config/key_table.h"

namespace trainer {

using namespace types;  // NOLINT(google-build-using-namespace): the table reads best without the prefix.

void declare(KeyTable& t, ParallelSection& c) {
  t.fixed("parallel.tensor", int64_t{1}, integer(1), "All ranks are data-parallel.").may_change();
  t.fixed("parallel.pipeline", int64_t{1}, integer(1), "All ranks are data-parallel.").may_change();
  t.fixed("parallel.zero_stage", int64_t{0}, integer(0), "Every rank holds the whole state.").may_change();
  t.fixed("parallel.offload", "none", "The state stays on the device.").may_change();
  t.key("parallel.async_grad_allreduce", c.async_grad_allreduce, boolean(),
        "Reduces gradients while the last backward pass still runs.")
      .may_change();
  t.key("parallel.grad_allreduce_chunk_size_mb", c.grad_allreduce_chunk_size_mb, non_negative(),
        "MiB per reduction; 0 is one per tensor.")
      .may_change();
  t.fixed("parallel.mode", "allreduce", "Gradients are summed over ranks at every step.");
}

}  // namespace trainer
