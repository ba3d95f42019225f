#include "trainer/config/sections/schedule.h"

#include <fmt/format.h>

#include "trainer/config/config.h"
#include "trainer/config/key_table.h"

namespace trainer {

using namespace types;  // NOLINT(google-build-using-namespace): the table reads best without the prefix.

void declare(KeyTable& t, ScheduleSection& c) {
  t.key("optim.sched.name", c.name, maybe(one_of({"CosineAnnealing"})),
        "Without a schedule the rate is constant.");
  t.key("optim.sched.max_steps", c.max_steps, maybe(integer(1)),
        "The schedule's length where trainer.max_steps is not set; by default that of max_epochs.");
  t.key("optim.sched.warmup_steps", c.warmup_steps, maybe(integer(0)),
        "Steps of linear warm-up; by default 0.");
  t.key("optim.sched.warmup_ratio", c.warmup_ratio, maybe(share()), "warmup_steps as a share of the length.");
  t.key("optim.sched.constant_steps", c.constant_steps, maybe(integer(0)),
        "Final steps at min_lr; by default 0.");
  t.key("optim.sched.constant_ratio", c.constant_ratio, maybe(share()),
        "constant_steps as a share of the length.");
  t.key("optim.sched.min_lr", c.min_lr, maybe(non_negative()), "The final rate; by default 0.");
  t.key("optim.sched.min_lr_ratio", c.min_lr_ratio, maybe(share()), "min_lr as a share of optim.lr.");
}

void settle(ScheduleSection& c, Config& config) {
  for (const auto& [key, origin] : config.origins) {
    if (!c.name && key.starts_with("optim.sched."))
      config.refuse(key, "needs optim.sched.name, such as CosineAnnealing");
  }
  config.refuse_both("optim.sched.warmup_ratio", "optim.sched.warmup_steps");
  config.refuse_both("optim.sched.constant_ratio", "optim.sched.constant_steps");
  config.refuse_both("optim.sched.min_lr_ratio", "optim.sched.min_lr");
  if (c.min_lr > config.optim.lr) {
    config.refuse("optim.sched.min_lr",
                  fmt::format("is {}, above optim.lr, {}; lower it, or use min_lr_ratio",
                              c.min_lr.value_or(0), config.optim.lr.value_or(0)));
  }
}

}  // namespace trainer
