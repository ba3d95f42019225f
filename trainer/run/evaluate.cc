#include "trainer/run/evaluate.h"

#include <fmt/format.h>

#include <cmath>

#include "trainer/checkpoint/checkpoint.h"
#include "trainer/report/console.h"
#include "trainer/run/fail_job.h"
#include "trainer/run/json_line.h"
#include "trainer/run/meters.h"
#include "trainer/run/text_files.h"
#include "trainer/run/validation.h"
#include "trainer/run/worker.h"

namespace trainer {
namespace {

std::string json_number(double value) { return std::isfinite(value) ? fmt::format("{}", value) : "null"; }

}  // namespace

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
  experiment.task = open_task(experiment.config, model, Sets::kValidation);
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
      Score result = score(*worker.engine, *worker.loader, *set.samples, config.trainer);
      sum_over_ranks(job, result.tally);
      if (!job.is_leader()) continue;
      std::string figures;
      for (const Figure& figure : result.tally.figures) {
        if (figure.is_rate()) continue;
        figures += fmt::format(R"(,"{}":{},"{}":{:.0f})", figure.name, json_number(figure.percent()),
                               figure.basis_name, figure.basis);
      }
      if (!result.tally.bad_samples.empty())
        warn("the loss is not finite for " + name_samples(*set.samples, result.tally.bad_samples));
      say(fmt::format(R"({{"event":"val","step":{},"set":{},"loss":{},"tokens":{}{}}})",
                      model->step.value_or(0), json_string(set.name), json_number(result.loss), result.tokens,
                      figures));
    }
    job.barrier();
  });
}

}  // namespace trainer
