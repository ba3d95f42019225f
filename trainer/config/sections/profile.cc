#include "trainer/config/sections/profile.h"

#include "trainer/config/config.h"
#include "trainer/config/keys.h"

namespace trainer {

using namespace types;  // NOLINT(google-build-using-namespace): the table reads best without the prefix.

void declare(KeyTable& t, ProfileSection& c) {
  t.key("profile.start_step", c.start_step, maybe(integer(1)), "The first step to trace into trace.json.")
      .may_change();
  t.key("profile.end_step", c.end_step, maybe(integer(1)),
        "The last step to trace; by default profile.start_step.")
      .may_change();
  t.key("profile.peak_tflops", c.peak_tflops, maybe(positive(), "auto"),
        "One rank's peak rate, for MFU; `auto` knows common GPUs in 16 bits.")
      .may_change();
}

void settle(ProfileSection& c, const Config& config) {
  if (c.end_step && !c.start_step)
    config.refuse("profile.end_step", "needs profile.start_step; set that too");
  if (c.end_step && c.end_step < c.start_step) {
    config.refuse("profile.end_step",
                  fmt::format("is {}, before profile.start_step, {}; raise it", *c.end_step, *c.start_step));
  }
}

}  // namespace trainer
