#include "trainer/loop/validation.h"

#include <algorithm>

#include "trainer/loop/agreed_batch.h"
#include "trainer/loop/metric_reduction.h"

namespace trainer {

Score score(Job& job, Engine& engine, BatchLoader& loader, const Dataset& samples,
            const TrainerSection& settings, const std::function<bool()>& give_up) {
  BatchRequest wanted{.dataset = &samples, .end = samples.size()};
  if (const auto limit = settings.limit_val_batches) {
    wanted.end = std::min(wanted.end, *limit * settings.global_batch_size);
    wanted.spread = wanted.end < samples.size();
  }
  Score total{.tally = samples.blank_tally()};
  for (; wanted.first < wanted.end; wanted.first += loader.samples_in(wanted)) {
    if (give_up && give_up()) {
      total.complete = false;
      break;
    }
    const Batch batch = load_agreed(job, loader, wanted).batch;
    total.loss += engine.evaluate(batch);
    total.tokens += batch.scored_targets;
    count_batch(engine, batch, samples, total.tally);
  }
  total.loss /= static_cast<double>(total.tokens);
  return total;
}

}  // namespace trainer
