#include "trainer/run/train.h"

#include <fmt/format.h>

#include "trainer/config/parse.h"
#include "trainer/report/console.h"
#include "trainer/run/expectations.h"
#include "trainer/run/fail_job.h"
#include "trainer/run/hardware.h"
#include "trainer/run/layout.h"
#include "trainer/run/optim_settings.h"
#include "trainer/run/resume.h"
#include "trainer/run/run_folder.h"
#include "trainer/run/summary.h"
#include "trainer/run/training_loop.h"

namespace trainer {
namespace {

// Where an attempt starts. Finding it changes nothing on disk.
struct Start {
  Start(Job& job, const Config& config, bool fresh);

  std::optional<RunFolder> folder;  // On the leader only.
  std::optional<Checkpoint> checkpoint;
  std::optional<StoredModel> origin;  // What model.from names.
  Experiment experiment;
  Progress progress;
};

Start::Start(Job& job, const Config& config, bool fresh) {
  if (job.is_leader()) checkpoint = folder.emplace(config.run.dir, fresh).newest_checkpoint();
  const std::string chosen = job.broadcast(checkpoint ? checkpoint->folder().string() : "");
  if (!chosen.empty() && !checkpoint) checkpoint.emplace(chosen);

  std::optional<Config> saved;
  if (checkpoint) {
    saved = parse_saved_config(checkpoint->manifest().config, chosen);
    progress = checkpoint->manifest().progress;
  } else if (folder) {
    saved = folder->saved_config();
  }
  if (config.model.from) {
    // Once there is a checkpoint, the folder that the run started from need no longer exist.
    const bool same = checkpoint && saved && saved->model.from == config.model.from;
    origin = same ? checkpoint->model() : open_model(*config.model.from);
  }
  experiment = resolve_experiment(config, origin);
  if (folder && saved) check_same_run(experiment, *saved, checkpoint ? &checkpoint->manifest() : nullptr);
  job.barrier();
}

// Returns what was loaded, for the console.
std::string load_state(const Start& start, LogicalState& state, LossScaler& scaler) {
  const Config& config = start.experiment.config;
  if (start.checkpoint) {
    start.checkpoint->restore(state);
    if (const auto& saved = start.checkpoint->manifest().loss_scale) scaler.restore(*saved);
    return fmt::format("resuming at step {} from {}", start.progress.step,
                       start.checkpoint->folder().string());
  }
  if (start.origin) {
    state.load(kWeights, start.origin->weights);
    return fmt::format("starting from the weights of {}{}", config.model.from.value_or(""),
                       start.origin->step ? fmt::format(", step {}", *start.origin->step) : "");
  }
  state.initialize_weights(static_cast<uint64_t>(config.run.seed));
  return fmt::format("starting from random weights, seed {}", config.run.seed);
}

Manifest manifest_of(const Experiment& experiment, DType precision, const Progress& progress,
                     const LossScaler& scaler) {
  return {.model = experiment.model,
          .precision = precision,
          .tokenizer = experiment.config.data.tokenizer,
          .config = to_yaml(experiment.config),
          .progress = progress,
          .loss_scale = scaler.is_dynamic() ? std::optional(scaler.state()) : std::nullopt,
          .data = experiment.fingerprints};
}

void run_attempt(Job& job, Start& start) {
  const Experiment& experiment = start.experiment;
  const Config& config = experiment.config;
  const auto device = open_device(job, config.trainer);
  const Layout layout = choose_layout(job, experiment, *device);
  const auto communicator = job.size() > 1 ? connect(job, *device) : std::make_unique<SoloCommunicator>();
  Engine engine(*device, *communicator, layout.model, layout.engine);
  BatchLoader loader(*device, layout.engine.geometry);
  LossScaler scaler(loss_scale_options(config.amp, layout.precision()));
  auto reporter = std::make_unique<Reporter>();

  const auto save = [&](const Progress& progress) {
    if (!job.is_leader()) return;  // It holds the whole state.
    reporter->saved(save_checkpoint(config.run.dir,
                                    manifest_of(experiment, layout.precision(), progress, scaler),
                                    engine.state(), config.checkpoint.keep_last));
  };
  or_fail_job(job, [&] {
    const std::string loaded = load_state(start, engine.state(), scaler);
    start.origin.reset();  // A mapped checkpoint would keep its disk space once deleted.
    start.checkpoint.reset();
    job.barrier();
    if (start.folder) {
      start.folder->begin(config);
      reporter = std::make_unique<Reporter>(start.folder->metrics_file(), start.progress.step,
                                            config.trainer.log_every_n_steps);
      job.on_failure(
          [&](ExitStatus status, const std::string& message) { reporter->ended(status, message); });
      print_summary(job, experiment, layout, *device, engine.kernels());
      say(loaded);
    }
    TrainingLoop loop({experiment, engine, loader, scaler, *reporter, save}, start.progress);
    const Progress& progress = loop.run();
    if (job.is_leader()) check_expectations(config.expect, progress);
    job.barrier();
    job.on_failure({});
    reporter->ended(ExitStatus::kFinished, progress.step >= experiment.length.max_steps
                                               ? "reached max_steps"
                                               : "reached max_epochs");
  });
}

}  // namespace

void train(Job& job, const Config& config, bool fresh) {
  Start start(job, config, fresh);
  if (start.experiment.length.steps_left(start.progress.step, start.progress.samples) > 0) {
    run_attempt(job, start);
  } else if (job.is_leader()) {
    say(fmt::format(
        "{} is already finished, at step {}; raise trainer.max_steps to go on, or start anew with --fresh",
        config.run.dir, start.progress.step));
    check_expectations(config.expect, start.progress);  // A failed check must not pass by being run again.
  }
}

}  // namespace trainer
