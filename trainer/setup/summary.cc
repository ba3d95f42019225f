#include "trainer/setup/summary.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>

#include "core/text.h"
#include "trainer/config/changes.h"
#include "trainer/metrics/console.h"
#include "trainer/model/language_model.h"
#include "trainer/setup/amp_settings.h"
#include "trainer/setup/hardware.h"
#include "trainer/setup/layout_search.h"
#include "trainer/setup/optim_settings.h"
#include "trainer/setup/schedule_settings.h"
#include "trainer/setup/utilization.h"
#include "trainer/tasks/lora.h"
#include "trainer/tasks/model_settings.h"

namespace trainer {
namespace {

void print_row(std::string_view label, const std::string& text) { say(fmt::format("{:<11}{}", label, text)); }

std::string describe_ranks(const Launch& launch, const Config& config, const EngineOptions& options) {
  if (launch.launcher == "none") return "1 rank";
  const Mesh& mesh = options.mesh;
  std::string text = fmt::format("{} data-parallel", mesh.data);
  if (mesh.pipeline > 1) text += fmt::format(" x {} pipeline stages", mesh.pipeline);
  if (mesh.context > 1) text += fmt::format(" x {} context-parallel", mesh.context);
  if (mesh.tensor > 1)
    text +=
        fmt::format(" x {} tensor{}-parallel", mesh.tensor, config.parallel.sequence ? "- and sequence" : "");
  text += ", started by " + launch.launcher;
  if (mesh.expert > 1) text += fmt::format("; experts split over {}", mesh.expert);
  if (mesh.size(Axis::kData) == 1) return text;
  if (options.local) {
    return text + "; local mode" +
           (options.local_sync_every > 0 ? fmt::format(", averaged every {} steps", options.local_sync_every)
                                         : "");
  }
  if (options.zero_stage > 0) text += fmt::format("; ZeRO stage {}", options.zero_stage);
  if (!options.reduction.fp32_accumulation && options.zero_stage < 2)
    text += "; gradients sent in the precision that they are kept in";
  const double chunk = config.parallel.grad_allreduce_chunk_size_mb;
  const char* unit = options.zero_stage > 0 ? "block by block" : "tensor by tensor";
  return fmt::format("{}; gradients reduced {}, {} the backward pass", text,
                     chunk > 0 ? fmt::format("in chunks of {} MiB", chunk) : unit,
                     options.reduction.overlap ? "during" : "after");
}

void print_mesh(const RankContext& rank) {
  Mesh mesh = rank.layout.engine.mesh;
  if (mesh.ranks() == 1) return;
  print_row("", fmt::format("rank  data stage{} tensor  {:<20} device", mesh.context > 1 ? " context" : "",
                            "host"));
  for (mesh.rank = 0; mesh.rank < mesh.ranks(); ++mesh.rank) {
    print_row("", fmt::format("{:>4} {:>5} {:>5}{} {:>6}  {}", mesh.rank, mesh.data_rank(), mesh.stage(),
                              mesh.context > 1 ? fmt::format(" {:>7}", mesh.context_rank()) : "",
                              mesh.tensor_rank(), rank.rank_locations[mesh.rank]));
  }
}

void print_layout_choice(const Task& task, const RankContext& rank) {
  constexpr double kWorthSaying = 1.5;
  if (rank.config.parallel.automatic) {
    print_row("layout", rank.chosen.empty()
                            ? "parallel.auto had nothing to change"
                            : fmt::format("parallel.auto chose {}", fmt::join(rank.chosen, " ")));
  }
  const Hardware& hardware = rank.hardware.value();
  const double own =
      estimate_step(rank.config, task, hardware, rank.layout.engine.geometry.micro_size).time.total();
  const std::vector<FoundLayout> faster =
      search_layouts(rank.config, task, hardware,
                     {.count = 1, .keeps_keys = false, .under_milliseconds = own / kWorthSaying});
  if (faster.empty()) return;
  print_row("layout", fmt::format("a step is estimated to take {:.1f} times as long as with {}",
                                  own / faster.front().estimate.time.total(),
                                  fmt::join(faster.front().choice.changes_to(rank.config), " ")));
}

std::string describe_memory(MemoryPlan memory) {
  const MemoryUse optimizer = memory.of("optimizer");
  std::string text = fmt::format("{} a rank; flat buffers: weights {}, gradients {}, optimizer {}",
                                 byte_size(memory.total.device), byte_size(memory.of("weights").device),
                                 byte_size(memory.of("gradients").device), byte_size(optimizer.device));
  if (optimizer.host > 0) text += fmt::format(", and {} on the host", byte_size(optimizer.host));
  if (optimizer.disk > 0) text += fmt::format(", and {} on disk", byte_size(optimizer.disk));
  return text;
}

// Names each kind of matrix once, without the numbers of its layer and its expert.
std::string describe_fp8(const ParameterTable& table) {
  std::array<std::vector<std::string>, 2> kinds;
  for (const Parameter& parameter : table.parameters()) {
    const std::string module = module_of(parameter.name);
    const bool is_router = module.ends_with(".router");
    if (!(parameter.hidden || is_router) || parameter.name.starts_with(kTeacherPrefix)) continue;
    const std::string kind = is_adapter(parameter.name) ? "adapters"
                             : parameter.expert ? "experts"
                                                : module.substr(module.find('.', module.find('.') + 1) + 1);
    std::vector<std::string>& list = kinds.at(parameter.fp8 ? 0 : 1);
    if (std::ranges::count(list, kind) == 0) list.push_back(kind);
  }
  kinds[1].emplace_back("head");
  if (kinds[0].empty()) kinds[0].push_back(fmt::format("no matmul, since {}", kFp8WidthRule));
  return fmt::format("in FP8: {}; in bf16: {}", fmt::join(kinds[0], ", "), fmt::join(kinds[1], ", "));
}

// Prints a note on keys that are set, but that this device, precision, launch or data leaves without effect.
void note_idle_keys(const Launch& launch, const Experiment& experiment, const Layout& layout,
                    const Device& device) {
  const Config& config = experiment.config;
  // A saved config sets every key, so only a value that is not the default shows that the user meant
  // something.
  const std::set<std::string> changed = keys_changed_from_defaults(config);
  const auto note = [&](bool idle, std::vector<std::string> keys, const std::string& circumstance) {
    std::erase_if(keys,
                  [&](const std::string& key) { return !config.is_set(key) || !changed.contains(key); });
    if (idle && !keys.empty())
      say(fmt::format("note: no effect {}: {}", circumstance, fmt::join(keys, ", ")));
  };
  for (const IdleKeys& idle : idle_amp_keys(config.amp, layout.precision()))
    note(true, idle.keys, idle.circumstance);
  const ParallelSection& parallel = config.parallel;
  note(launch.world_size == parallel.tensor * parallel.pipeline,
       {"parallel.async_grad_allreduce", "parallel.grad_allreduce_chunk_size_mb", "parallel.zero_stage",
        "parallel.mode", "parallel.local_sync_every", "amp.fp32_grad_reduce"},
       launch.world_size == 1 ? "on one rank" : "on one replica");
  note(experiment.task.model.num_experts == 0 &&
           (config.model.router_aux_loss || config.model.router_z_loss > 0),
       {"model.router_aux_loss", "model.router_z_loss"}, "without experts");
  note(parallel.tensor == 1, {"parallel.sequence", "parallel.async_tensor"}, "without parallel.tensor");
  note(parallel.pipeline == 1 && (parallel.virtual_stages > 1 || parallel.stage_layers),
       {"parallel.virtual_stages", "parallel.stage_layers"}, "without parallel.pipeline");
  note(parallel.zero_stage != 3 && parallel.persistence_threshold != ParallelSection{}.persistence_threshold,
       {"parallel.persistence_threshold"}, "below ZeRO stage 3");
  note(parallel.offload != Offload::kNvme, {"parallel.offload_dir"}, "without parallel.offload: nvme");
  const bool on_cpu = device.info().kind == "cpu";
  note(!on_cpu && config.trainer.threads && parallel.offload == Offload::kNone, {"trainer.threads"},
       "on a GPU");
  note(on_cpu,
       {"trainer.cuda_graphs", "trainer.deterministic", "trainer.bias_grad_epilogue", "trainer.gelu_epilogue",
        "trainer.tune_matmuls", "trainer.cudnn_documents", "trainer.split_key_gradient",
        "parallel.register_buffers"},
       "on a CPU");
  const Task& task = experiment.task;
  const auto trains = [&](std::string_view ending) {
    return std::ranges::any_of(layout.model.table.parameters(), [&](const Parameter& parameter) {
      return !parameter.frozen && !parameter.fp8 && parameter.name.ends_with(ending);
    });
  };
  note(
      !on_cpu && (task.model.activation != Activation::kGelu || parallel.tensor > 1 || !trains(".up.weight")),
      {"trainer.gelu_epilogue"},
      "with tensor parallelism, FP8, frozen weights or an activation other than gelu");
  note(!on_cpu && !trains(".bias"), {"trainer.bias_grad_epilogue"}, "without a trained bias");
  note(!on_cpu && !task.isolate_documents && !task.unpadded, {"trainer.cudnn_documents"},
       "without records or data.isolate_documents");
  note(!on_cpu && task.model.kv_heads() == task.model.num_attention_heads, {"trainer.split_key_gradient"},
       "with a key head for each query head");
  note(!on_cpu && launch.world_size == 1, {"parallel.register_buffers"}, "on one rank");
  note(!config.trainer.fp8, {"trainer.keep_fp8_weights"}, "without trainer.precision: fp8");
  note(config.trainer.devices && config.trainer.devices->count != launch.local_size, {"trainer.devices"},
       fmt::format("on the rank count under {}", launch.launcher));
  note(experiment.task.validation.empty(), {"trainer.val_check_interval", "trainer.limit_val_batches"},
       "without a validation set");
  note(!config.data.drop_last.value_or(false) && !config.trainer.limit_train_batches,
       {"data.epoch_batch_size"}, "without data.drop_last: true or trainer.limit_train_batches");
  note(config.profile.start_step > experiment.last_step, {"profile.start_step", "profile.end_step"},
       "past the last step");
  note(step_limit(config).has_value(), {"optim.sched.max_steps"},
       config.trainer.max_steps ? "beside trainer.max_steps" : "beside trainer.max_tokens");
}

}  // namespace

void print_summary(const Job& job, const Experiment& experiment, const RankContext& rank) {
  const Layout& layout = rank.layout;
  const Device& device = *rank.device;
  const Config& config = rank.config;
  const ModelSpec& spec = experiment.task.model;
  const BatchGeometry& geometry = layout.engine.geometry;

  print_row("run", config.run.dir);
  print_row("device", fmt::format("{}: {}", device.info().kind, device.info().name));
  print_row("kernels", rank.engine->kernels().describe());
  print_row("ranks", describe_ranks(job.launch(), config, layout.engine));
  print_mesh(rank);
  print_layout_choice(experiment.task, rank);
  if (rank.host && config.parallel.offload != Offload::kNone) print_row("update", rank.host->info().name);
  print_row("precision", describe(config.amp, layout.precision()));
  if (config.trainer.fp8) print_row("fp8", describe_fp8(layout.model.table));
  print_row("model", describe(spec, layout.model.table));
  if (const auto& teacher = experiment.task.teacher)
    print_row("teacher", describe(teacher->spec, build_language_model(teacher->spec).table));
  if (const ModelOptions& options = layout.model.options(); spec.num_experts > 0)
    print_row("routers",
              fmt::format("balance loss x {}, z-loss x {}", options.router_aux_loss, options.router_z_loss));
  if (spec.lora.is_on()) print_row("lora", describe_lora(layout.model.table));
  print_row("memory", describe_memory(layout.plan.memory));
  for (const std::string& line : experiment.task.summary) print_row("data", line);
  const int64_t passes = geometry.micro_batches(geometry.global_size);
  const int64_t rows = geometry.unpadded.max_rows;
  print_row("batch",
            fmt::format("{} sample{} a step: {} x {} on each rank{}", geometry.global_size,
                        geometry.global_size == 1 ? "" : "s", passes, geometry.micro_size,
                        rows > 0 ? fmt::format(", or fewer passes of up to {} tokens, without padding",
                                               with_commas(rows))
                                 : ""));
  for (const std::string& line : describe_optimizer(config, layout.model.table)) print_row("optimizer", line);
  print_row("schedule", describe(experiment.schedule));
  const std::string mfu = Utilization(experiment, device, layout.precision(), job.size()).describe();
  if (!mfu.empty()) print_row("MFU", mfu);
  for (const std::string& warning : experiment.task.warnings) warn(warning);
  note_idle_keys(job.launch(), experiment, layout, device);
}

}  // namespace trainer
