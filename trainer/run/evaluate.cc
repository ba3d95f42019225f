#include "trainer/run/evaluate.h"

#include <fmt/format.h>

#include <cmath>

#include "trainer/checkpoint/checkpoint.h"
#include "trainer/report/console.h"
#include "trainer/run/fail_job.h"
#include "trainer/run/json_line.h"
#include "trainer/run/text_files.h"
#include "trainer/run/validation.h"
#include "trainer/run/worker.h"

namespace trainer {

void evaluate(Job& job, const Config& config, Pick pick) {
  if (!config.data.val && config.data.val_fraction == 0) {
    config.refuse("data.val", "or data.val_fraction is required, to name what is to be scored");
  }
  const auto checkpoint = find_checkpoint(config.run.dir, &job, {pick, Checkpoint::Contents::kModel});
  if (!checkpoint && !config.model.from) {
    config.refuse("run.dir", fmt::format("{} holds no checkpoint to score; train first, or set model.from",
                                         config.run.dir));
  }
  const std::optional<StoredModel> model =
      checkpoint ? checkpoint->model() : open_model(*config.model.from, pick, &job);
  Experiment experiment{.config = config};
  experiment.task = open_text_task(experiment.config, model, Sets::kValidation);
  if (job.is_leader()) {
    tell_progress(fmt::format("scoring {}{}", model->step ? fmt::format("step {} of ", *model->step) : "",
                              checkpoint ? config.run.dir : *config.model.from));
    for (size_t i = 1; i < experiment.task.summary.size(); ++i) tell_progress(experiment.task.summary[i]);
  }

  // `auto` scores a run as the run itself did.
  std::optional<DType> precision = config.trainer.precision;
  if (!precision && checkpoint) precision = model->precision;
  Worker worker;
  or_fail_job(job, [&] {
    worker.open(job, experiment, precision);
    worker.engine->state().load(kWeights, model->weights);
    for (const ValidationSet& set : experiment.task.validation) {
      const Score result = score(*worker.engine, *worker.loader, *set.samples, config.trainer, {});
      if (!job.is_leader()) continue;
      say(fmt::format(R"({{"event":"val","step":{},"set":{},"loss":{},"tokens":{}}})",
                      model->step.value_or(0), json_string(set.name),
                      std::isfinite(result.loss) ? fmt::format("{}", result.loss) : "null", result.tokens));
    }
    job.barrier();
  });
}

}  // namespace trainer
