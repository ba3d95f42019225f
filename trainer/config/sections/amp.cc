#include "trainer/config/sections/amp.h"

#include <fmt/format.h>

#include "trainer/config/config.h"
#include "trainer/config/key_table.h"

namespace trainer {

using namespace types;  // NOLINT(google-build-using-namespace): the table reads best without the prefix.

void declare(KeyTable& t, AmpSection& c) {
  t.key("amp.fp32_grad_accum", c.fp32_grad_accum, boolean(),
        "false keeps the gradients in the training precision between passes, which saves memory.");
  t.key("amp.fp32_grad_reduce", c.fp32_grad_reduce, boolean(),
        "false sends the gradients between ranks in the training precision, which saves bandwidth.");
  t.key("amp.loss_scale", c.loss_scale, maybe(positive(), "dynamic"), "For fp16 only, like the next four.");
  t.key("amp.initial_scale", c.initial_scale, positive(), "Where a dynamic scale starts.");
  t.key("amp.loss_scale_window", c.loss_scale_window, integer(1),
        "Clean steps after which the scale doubles.");
  t.key("amp.hysteresis", c.hysteresis, integer(1), "Overflows that it takes to start halving the scale.");
  t.key("amp.min_loss_scale", c.min_loss_scale, positive(), "The scale is not halved below this.");
  t.fixed("amp.on_overflow", "skip", "A batch with a non-finite loss or gradient is dropped.");
  t.key("amp.max_consecutive_skips", c.max_consecutive_skips, integer(1),
        "In any precision: this many skips in a row, with no lower scale to try, end the run as diverged.");
}

void settle(AmpSection& c, Config& config) {
  if (!c.loss_scale && c.initial_scale < c.min_loss_scale) {
    config.refuse("amp.initial_scale",
                  fmt::format("is {}, below amp.min_loss_scale, {}", c.initial_scale, c.min_loss_scale));
  }
}

}  // namespace trainer
