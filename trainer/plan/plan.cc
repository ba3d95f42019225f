#include "trainer/plan/plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "trainer/data/file_search.h"
#include "trainer/engine/stage.h"
#include "trainer/hub/names.h"
#include "trainer/setup/experiment.h"
#include "trainer/setup/hardware.h"
#include "trainer/setup/planned_hardware.h"
#include "trainer/tasks/hub_inputs.h"
#include "trainer/tasks/model_settings.h"

namespace trainer {
namespace {

constexpr int64_t kGpusPerHost = 8;

// Returns the first training source that is not on this machine, or else the first validation source that
// only the hub has.
std::optional<std::string> absent_source(const Config& config) {
  for (const Source& source : config.data.train) {
    const std::vector<std::string> paths = search_files(config.run.local_path(source.path)).paths;
    if (paths.empty() || !std::filesystem::exists(paths.front())) return source.path;
  }
  for (const NamedSources& set : config.data.val.value_or(std::vector<NamedSources>{})) {
    for (const Source& source : set.sources) {
      if (hub::is_hub_url(config.run.local_path(source.path))) return source.path;
    }
  }
  return std::nullopt;
}

// Sets the plan's config, its steps and its notes on the data. It downloads no weights, and data only where
// the model's shape depends on it.
Task open_task(Config parsed, Plan& plan) {
  HubInputs inputs(parsed);
  std::optional<StoredModel> origin;
  if (parsed.model.from) origin = inputs.open_origin_without_weights();
  inputs.find_cached_data();
  const std::optional<std::string> missing = absent_source(parsed);
  const bool lacks_tokenizer = origin && !origin->weights && !origin->tokenizer && !parsed.data.tokenizer;
  std::optional<Task> task;
  if (missing || lacks_tokenizer) task = open_task_without_data(parsed, origin);
  if (task) {
    plan.config = resolved_config(parsed, task->keys);
    plan.notes.push_back(missing == kNoData
                             ? "the config names no data, so the plan is for samples of the full length"
                             : fmt::format("{} is not on this machine, so the data has not been checked",
                                           missing.value_or("the model's tokenizer")));
    std::ranges::copy(task->warnings, std::back_inserter(plan.notes));
    if (!parsed.trainer.max_epochs) plan.steps = step_limit(parsed);
    return std::move(*task);
  }
  inputs.fetch_data();
  Experiment experiment = resolve_experiment(parsed, origin);
  plan.config = experiment.config;
  plan.steps = experiment.length.steps_left(0, 0);
  std::ranges::copy(experiment.task.warnings, std::back_inserter(plan.notes));
  return std::move(experiment.task);
}

void plan_stages(Plan& plan, const Config& config, const Task& task, const Hardware& hardware) {
  const int64_t size = choose_micro_batch_size(config, task, hardware);
  if (std::string problem = memory_problem(config, task, hardware, size); !problem.empty()) {
    plan.problems.push_back("the run does not fit: " + problem);
  }
  Roofline roofline{.rates = peak_rates(hardware.device.info(), hardware.precision)};
  int64_t reserve = 0;
  for (int index = 0; index < config.parallel.pipeline; ++index) {
    const Layout layout = heaviest_layout(config, task, hardware, index, size);
    reserve = reserve_for_groups(hardware, layout.engine.mesh, layout.has_tensor_ring());
    if (index == 0 && config.trainer.fp8 && layout.model.table.fp8_matrices().empty())
      plan.notes.push_back(fmt::format("no matmul runs in FP8, since {}", kFp8WidthRule));
    plan.mesh = layout.engine.mesh;
    plan.batch = layout.engine.geometry;
    StagePlan& stage = plan.stages.emplace_back(StagePlan{.rank = plan.mesh.rank, .engine = layout.plan});
    const Layout full = padded_layout(config, task, hardware, plan.mesh.rank, size);
    stage.step = count_step(hardware.device, full.model, full.engine,
                            [&](const Cost& cost) { roofline.add(cost, 1.0 / plan.mesh.pipeline); });
    if (task.teacher) stage.layers -= task.teacher->spec.num_layers + 1;  // Its blocks come first.
    for (const BlockRange chunk : Stage(layout.model, layout.engine).chunks) {
      stage.layers += static_cast<int64_t>(std::min(chunk.end, layout.model.blocks.size() - 1) -
                                           std::max<size_t>(chunk.first, 1));
    }
  }
  // The update's first work is zeroing the gradients, but its row belongs at the end.
  std::ranges::stable_partition(roofline.rows,
                                [](const Roofline::Row& row) { return row.kernel != "update"; });
  if (task.fixed_length) plan.roofline = std::move(roofline);
  plan.device.reserved_memory += reserve;
  plan.device_bytes -= reserve;
  StepEstimate& estimate = plan.estimate.emplace(estimate_step(config, task, hardware, size));
  estimate.time = split_off_recomputation(estimate, config, task, hardware, size);
  if (const int64_t idle = plan.mesh.data - config.trainer.global_batch_size; idle > 0) {
    plan.notes.push_back(fmt::format("{} of the {} ranks get no sample, since a step has only {}",
                                     idle * config.parallel.replica_ranks(), hardware.ranks,
                                     config.trainer.global_batch_size));
  }
  if (!task.fixed_length || (task.unpadded && !config.data.pad))
    plan.notes.emplace_back("the times are for samples of the full length; shorter ones take less");
}

MachineRates with_overrides(MachineRates rates, const MachineRates& given) {
  for (const auto rate : {&MachineRates::tflops, &MachineRates::memory, &MachineRates::link,
                          &MachineRates::network, &MachineRates::offload, &MachineRates::disk}) {
    if (given.*rate > 0) rates.*rate = given.*rate;
  }
  return rates;
}

std::vector<RankedLayout> ranked_layouts(const Config& config, const Task& task, const Hardware& hardware,
                                         const SearchOptions& options) {
  std::vector<RankedLayout> layouts;
  for (FoundLayout& found : search_layouts(config, task, hardware, options)) {
    Config chosen = config;
    found.choice.apply_to(chosen);
    found.estimate.time = split_off_recomputation(found.estimate, chosen, task, hardware,
                                                  choose_micro_batch_size(chosen, task, hardware));
    layouts.push_back({found, found.choice.overrides_for(config)});
  }
  return layouts;
}

// A suggestion may change any key of the layout, while a search keeps those that are set.
void advise(Plan& plan, const PlanRequest& request, Task& task, const Hardware& hardware) {
  const Config& config = plan.config;
  SearchOptions options{.may_name_offload_dir = true};
  if (request.searches) {
    plan.layouts = ranked_layouts(config, task, hardware, options);
    if (plan.layouts->empty()) plan.remedies = find_remedies(config, task, hardware, options);
  }
  if (plan.problems.empty() || !request.suggests) return;
  if (plan.layouts && !plan.layouts->empty()) {
    plan.suggestion = plan.layouts->front().overrides;
    return;
  }
  options.keeps_keys = false;
  const std::optional<FoundLayout> best = best_layout(config, task, hardware, options);
  plan.suggestion = best ? best->choice.overrides_for(config) : std::vector<std::string>{};
  if (!best && !plan.remedies) plan.remedies = find_remedies(config, task, hardware, options);
}

}  // namespace

Plan make_plan(const PlanRequest& request) {
  Plan plan;
  Task task = open_task(request.config, plan);
  Config config = plan.config;
  plan.notes.insert(plan.notes.end(), config.optim.notes.begin(), config.optim.notes.end());
  const Model whole = task.build_model(task.model, {});
  plan.parameters = whole.table.parameter_count();
  plan.model = describe(task.model, whole.table);

  const PlannedHardware machine(config.trainer, request.gpu, request.gpu_bytes);
  const int64_t replica = config.parallel.replica_ranks() * config.parallel.expert;
  const int64_t ranks = request.ranks.value_or(
      config.trainer.devices ? config.trainer.devices->count : std::max<int64_t>(machine.gpus(), replica));
  const int64_t neighbours =
      request.ranks_per_host.value_or(machine.has_gpu() ? std::min(ranks, kGpusPerHost) : ranks);
  const std::unique_ptr<Device> device = machine.open(static_cast<int>(neighbours));
  plan.device = device->info();
  check_precision(config, plan.device);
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
  plan.ranks = static_cast<int>(ranks);
  plan.rates = with_overrides(machine_rates(plan.device, plan.precision, static_cast<int>(neighbours),
                                            machine.threads(static_cast<int>(neighbours))),
                              request.rates);
  if (machine.has_gpu() && find_gpu(plan.device) == nullptr && request.rates.tflops == 0)
    plan.notes.emplace_back(
        "this GPU's rates are not known, so the times are for an A100; --tflops sets another");
  const Hardware hardware{*device, plan.precision, plan.ranks, plan.device_bytes, host_bytes, plan.rates};

  if (config.parallel.automatic) {
    plan.chosen = automatic_layout(config, task, hardware);
    plan.chosen->apply_to(config);
  }
  plan.problems = layout_problems(config, task, hardware.ranks);
  if (const std::string problem = weights_problem(task, hardware); !problem.empty())
    plan.problems.push_back("the run does not fit: " + problem);
  if (plan.problems.empty()) plan_stages(plan, config, task, hardware);
  advise(plan, request, task, hardware);
  return plan;
}

}  // namespace trainer
