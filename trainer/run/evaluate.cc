#include "trainer/run/evaluate.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <set>

#include "trainer/checkpoint/checkpoint.h"
#include "trainer/config/parse.h"
#include "trainer/config/yaml.h"
#include "trainer/loop/metric_reduction.h"
#include "trainer/loop/validation.h"
#include "trainer/metrics/console.h"
#include "trainer/metrics/json_line.h"
#include "trainer/run/fail_job.h"
#include "trainer/setup/worker.h"
#include "trainer/tasks/text_files.h"

namespace trainer {
namespace {

std::string json_number(double value) { return std::isfinite(value) ? fmt::format("{}", value) : "null"; }

bool is_from_command_line(const Config& config, const std::string& key) {
  return config.is_set(key) && config.origins.at(key) == "command line";
}

// Only an override asks for another model than the run. One that the run started from merely describes the
// run, as when the overrides of `train` are repeated, unless it repeats the file's own value, which can have
// no other purpose.
bool asks_for_model_from(const Config& config, const Config& saved) {
  if (!config.model.from || !is_from_command_line(config, "model.from")) return false;
  if (config.model.from != saved.model.from) return true;
  if (!std::filesystem::is_regular_file(config.file)) return false;
  const Node file = load_layers(config.file, {});
  const Node* written = file.find("model.from");
  return written != nullptr && written->text == config.model.from;
}

Config config_of(const Checkpoint& checkpoint) {
  return parse_saved_config(checkpoint.manifest().config, checkpoint.folder().string());
}

struct ScoredModel {
  StoredModel model;
  std::optional<Checkpoint> checkpoint;  // Unless it is a Hugging Face model.
  bool is_the_run = false;
  std::string description;
};

ScoredModel choose_model(Job& job, const Config& config, Pick pick) {
  const auto find = [&](const std::string& source, Pick which) {
    return find_checkpoint(source, &job, {which, Checkpoint::Contents::kModel});
  };
  ScoredModel chosen;
  std::string remark;
  if (config.model.from) chosen.checkpoint = find(config.run.dir, Pick::kNewest);
  if (chosen.checkpoint && asks_for_model_from(config, config_of(*chosen.checkpoint))) {
    chosen.checkpoint.reset();
    remark = fmt::format(", as model.from asks, and not the run in {}", config.run.dir);
  } else if (!chosen.checkpoint || pick != Pick::kNewest) {
    chosen.checkpoint = find(config.run.dir, pick);
  }
  chosen.is_the_run = chosen.checkpoint.has_value();
  if (!chosen.is_the_run && !config.model.from) {
    config.refuse("run.dir", fmt::format("{} holds no checkpoint to score; train first, or set model.from",
                                         config.run.dir));
  }
  const std::string& source = chosen.is_the_run ? config.run.dir : *config.model.from;
  if (!chosen.is_the_run && std::filesystem::is_directory(source)) chosen.checkpoint = find(source, pick);
  if (chosen.is_the_run && is_from_command_line(config, "model.from")) {
    remark = fmt::format(", which started from {0}; to score {0} itself, name a run.dir that holds no run",
                         *config.model.from);
  }
  chosen.model = chosen.checkpoint ? chosen.checkpoint->model() : open_model(source, pick, &job);
  chosen.description =
      (chosen.model.step ? fmt::format("step {} of ", *chosen.model.step) : "") + source + remark;
  return chosen;
}

// The first file of the set that the checkpoint's run trained on. Speech lists are known only by their paths.
std::optional<std::string> trained_file(const Config& config, const ValidationSet& set, const Config& saved,
                                        const Manifest& manifest) {
  std::set<std::pair<int64_t, std::string>> trained;
  for (const Fingerprint& file : manifest.data) trained.emplace(file.tokens, file.digest);
  for (const Fingerprint& file : set.fingerprints) {
    if (trained.contains({file.tokens, file.digest})) return file.path;
  }
  if (!manifest.model.is_speech()) return std::nullopt;
  const auto& named = config.data.val;
  for (const Source& source :
       named ? std::ranges::find(*named, set.name, &NamedSources::name)->sources : config.data.train) {
    if (std::ranges::count(saved.data.train, source.path, &Source::path) > 0) return source.path;
  }
  return std::nullopt;
}

// Joined files hold out their end, which lies within the run's only if they are the last of the run's files.
bool ends_as_in_the_run(const ValidationSet& set, const Manifest& manifest) {
  const auto same = [](const Fingerprint& a, const Fingerprint& b) {
    return a.tokens == b.tokens && a.digest == b.digest;
  };
  return set.fingerprints.size() <= manifest.data.size() &&
         std::equal(set.fingerprints.rbegin(), set.fingerprints.rend(), manifest.data.rbegin(), same);
}

void warn_of_training_data(const Experiment& experiment, const Checkpoint& checkpoint) {
  const DataSection& data = experiment.config.data;
  const Config saved = config_of(checkpoint);
  const double held_out = saved.data.val_fraction;
  for (const ValidationSet& set : experiment.task.validation) {
    const bool joins_other_files = data.join_files && !ends_as_in_the_run(set, checkpoint.manifest());
    if (!data.val && data.val_fraction <= held_out && data.join_files == saved.data.join_files &&
        !joins_other_files)
      continue;
    const auto file = trained_file(experiment.config, set, saved, checkpoint.manifest());
    if (!file) continue;
    std::string cause = fmt::format("{} was among its training files", *file);
    if (!data.val && data.val_fraction > held_out) {
      cause = fmt::format("data.val_fraction is {}, but the run held out {} of {}", data.val_fraction,
                          held_out > 0 ? fmt::format("only {}", held_out) : "nothing", *file);
    } else if (!data.val && data.join_files != saved.data.join_files) {
      cause = fmt::format("data.join_files was {} in the run, so it held out other tokens",
                          saved.data.join_files);
    } else if (!data.val) {
      cause = "the run joined other files, so it held out other tokens";
    }
    warn(fmt::format("set {} has data that this model was trained on, so its loss may be too low: {}",
                     set.name, cause));
  }
}

}  // namespace

void evaluate(Job& job, const Config& config, Pick pick) {
  if (!config.data.val && config.data.val_fraction == 0) {
    config.refuse("data.val", "or data.val_fraction is required, to name what is to be scored");
  }
  const ScoredModel chosen = choose_model(job, config, pick);
  const StoredModel& model = chosen.model;
  const Experiment experiment = resolve_evaluation(config, model);
  if (job.is_leader()) {
    tell_progress("scoring " + chosen.description);
    for (size_t i = 1; i < experiment.task.summary.size(); ++i) tell_progress(experiment.task.summary[i]);
    std::ranges::for_each(experiment.task.warnings, warn);
    if (chosen.checkpoint) warn_of_training_data(experiment, *chosen.checkpoint);
  }

  // `auto` scores a run as the run itself did.
  std::optional<DType> precision = config.trainer.precision;
  if (!precision && chosen.is_the_run) precision = model.precision;
  Worker worker;
  or_fail_job(job, [&] {
    worker.open(job, experiment, precision);
    worker.engine->state().load(kWeights, model.weights);
    for (const ValidationSet& set : experiment.task.validation) {
      Score result = score(job, *worker.engine, *worker.loader, *set.samples, config.trainer);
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
                      model.step.value_or(0), json_string(set.name), json_number(result.loss), result.tokens,
                      figures));
    }
    job.barrier();
  });
}

}  // namespace trainer
