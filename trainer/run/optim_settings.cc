#include "trainer/run/optim_settings.h"

#include <fmt/format.h>

namespace trainer {

OptimizerOptions optimizer_options(const Config& config) {
  return {.decoupled_decay = config.optim.name == "adamw",
          .beta1 = config.optim.betas.first,
          .beta2 = config.optim.betas.second,
          .epsilon = config.optim.eps,
          .weight_decay = config.optim.weight_decay.value_or(0),
          .clip_norm = config.trainer.gradient_clip_val};
}

}  // namespace trainer
