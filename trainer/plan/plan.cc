#include "trainer/plan/plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "trainer/data/file_search.h"
#include "trainer/data/text_batch.h"
#include "trainer/engine/stage.h"
#include "trainer/model/language_model.h"
#include "trainer/plan/fit.h"
#include "trainer/setup/experiment.h"
#include "trainer/setup/planned_hardware.h"
#include "trainer/tasks/model_settings.h"

namespace trainer {
namespace {

constexpr int64_t kGpusPerHost = 8;
constexpr int64_t kByteTokens = 256;

// Stands for text that is not on this machine, of which only the shape of a batch is known.
class AbsentText final : public Dataset {
 public:
  explicit AbsentText(int64_t length) : length_(length) {}

  int64_t size() const override { return 1; }
  int64_t scored_targets(int64_t /*sample*/) const override { return length_; }
  int64_t payload_bytes(int64_t micro_batch_size) const override {
    return layout_bytes<TextBatch>(micro_batch_size, length_);
  }
  void pack(std::span<const int64_t> /*samples*/, int64_t /*micro_batch_size*/,
            const Tensor& /*payload*/) const override {
    ensure(false, "absent data was read");
  }

 private:
  int64_t length_;
};

bool is_here(const Source& source) {
  const std::vector<std::string> paths = search_files(source.path).paths;
  return !paths.empty() && std::filesystem::exists(paths.front());
}

Task open_task(Plan& plan) {
  Config& config = plan.config;
  std::optional<StoredModel> origin;
  if (config.model.from) origin = open_model(*config.model.from);
  const auto missing = std::ranges::find_if_not(config.data.train, is_here);
  const bool shape_is_known =
      origin || config.model.vocab_size || config.data.tokenizer.value_or("bytes") == "bytes";
  if (missing == config.data.train.end() || !shape_is_known || is_speech(config, origin)) {
    Experiment experiment = resolve_experiment(config, origin);
    plan.steps = experiment.length.steps_left(0, 0);
    config = std::move(experiment.config);
    std::ranges::copy(experiment.task.warnings, std::back_inserter(plan.notes));
    return std::move(experiment.task);
  }
  check_text_keys(config);
  plan.notes.push_back(
      fmt::format("{} is not on this machine, so the data has not been checked", missing->path));
  if (!config.trainer.max_epochs) plan.steps = config.trainer.max_steps;
  return {.model = resolve_model(config, origin ? &origin->spec : nullptr, kByteTokens),
          .build_model = build_language_model,
          .sample_length = config.data.seq_length,
          .train = std::make_unique<AbsentText>(config.data.seq_length),
          .isolate_documents = config.data.isolate_documents};
}

void plan_stages(Plan& plan, const Task& task, const Hardware& hardware) {
  const int64_t size = choose_micro_batch_size(plan.config, task, hardware);
  if (std::string problem = memory_problem(plan.config, task, hardware, size); !problem.empty()) {
    plan.problems.push_back("the run does not fit: " + problem);
  }
  for (int index = 0; index < plan.config.parallel.pipeline; ++index) {
    const Layout layout = heaviest_layout(plan.config, task, hardware, index, size);
    plan.mesh = layout.engine.mesh;
    plan.batch = layout.engine.geometry;
    if (index == 0 && task.model.arch != "speech")
      plan.floor = step_floor(plan.config, task, hardware, layout);
    StagePlan& stage = plan.stages.emplace_back(StagePlan{.rank = plan.mesh.rank, .engine = layout.plan});
    for (const BlockRange chunk : Stage(layout.model, layout.engine).chunks) {
      stage.layers += static_cast<int64_t>(std::min(chunk.end, layout.model.blocks.size() - 1) -
                                           std::max<size_t>(chunk.first, 1));
    }
  }
  plan.device.reserved_memory += reserve_for_groups(hardware, plan.mesh);
  plan.device_bytes -= reserve_for_groups(hardware, plan.mesh);
}

}  // namespace

Plan make_plan(const PlanRequest& request) {
  Plan plan{.config = request.config({})};
  const Task task = open_task(plan);
  const Config& config = plan.config;
  plan.parameters = task.build_model(task.model, {}).table.parameter_count();
  plan.model = describe(task.model, plan.parameters);

  const PlannedHardware machine(config.trainer, request.gpu_bytes);
  const int64_t replica = config.parallel.tensor * config.parallel.pipeline;
  const int64_t ranks = request.ranks.value_or(
      config.trainer.devices ? config.trainer.devices->count : std::max<int64_t>(machine.gpus(), replica));
  const int64_t neighbours =
      request.ranks_per_host.value_or(machine.has_gpu() ? std::min(ranks, kGpusPerHost) : ranks);
  const std::unique_ptr<Device> device = machine.open(static_cast<int>(neighbours));
  plan.device = device->info();
  plan.precision = config.trainer.precision.value_or(plan.device.preferred_precision);
  plan.notes.insert(plan.notes.end(), machine.notes().begin(), machine.notes().end());

  DeviceInfo host = machine.host_info(static_cast<int>(neighbours));
  if (request.host_bytes) {
    host.total_memory = *request.host_bytes;
  } else if (machine.is_elsewhere()) {
    host.total_memory = std::numeric_limits<int64_t>::max();
  }
  const int64_t host_bytes = memory_for_one(host, static_cast<int>(neighbours));
  plan.device_bytes = machine.has_gpu() ? memory_for_one(plan.device, 1) : host_bytes;
  const Hardware hardware{*device, plan.precision, static_cast<int>(ranks), plan.device_bytes, host_bytes};

  plan.problems = layout_problems(config, task.model, hardware.ranks);
  if (const std::string problem = weights_problem(task, hardware); !problem.empty()) {
    plan.problems.push_back("the run does not fit: " + problem);
    plan.suggestion.emplace();
    return plan;
  }
  if (plan.problems.empty()) plan_stages(plan, task, hardware);
  if (!plan.problems.empty()) plan.suggestion = cheapest_fit(request.config, task, hardware);
  return plan;
}

}  // namespace trainer
