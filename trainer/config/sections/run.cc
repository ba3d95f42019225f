#include "trainer/config/sections/run.h"

#include "trainer/config/keys.h"

namespace trainer {

using namespace types;  // NOLINT(google-build-using-namespace): the table reads best without the prefix.

void declare(KeyTable& t, RunSection& c) {
  t.key("run.dir", c.dir, text("a path"), "The run's folder; by default runs/NAME, after the config file.")
      .may_change();
  t.key("run.seed", c.seed, integer(0, std::numeric_limits<int64_t>::max()),
        "Decides the initial weights, the data order and dropout.");
}

}  // namespace trainer
