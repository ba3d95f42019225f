#include "trainer/run/experiment.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "trainer/run/schedule_settings.h"

namespace trainer {
namespace {

constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max() / 2;

}  // namespace

RunLength::RunLength(const Config& config, int64_t epoch_samples)
    : max_steps(config.trainer.max_steps.value_or(kUnlimited)),
      max_samples(kUnlimited),
      batch_size(config.trainer.global_batch_size) {
  if (const auto epochs = config.trainer.max_epochs; epochs && *epochs < kUnlimited / epoch_samples) {
    max_samples = *epochs * epoch_samples;
  }
}

int64_t RunLength::steps_left(int64_t step, int64_t samples) const {
  return std::max<int64_t>(0, std::min(max_steps - step, ceil_div(max_samples - samples, batch_size)));
}

Experiment resolve_experiment(Config config, const std::optional<StoredModel>& origin) {
  Experiment experiment{.task = open_text_task(config, origin)};
  experiment.length = RunLength(config, experiment.task.train->size());
  experiment.schedule = resolve_schedule(config, experiment.length.steps_left(0, 0));
  experiment.config = std::move(config);
  return experiment;
}

}  // namespace trainer
