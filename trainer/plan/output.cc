// A plan for people, and for scripts.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "trainer/config/parse.h"
#include "trainer/plan/plan.h"

namespace trainer {
namespace {

using Json = nlohmann::ordered_json;

constexpr auto kPlaces = std::to_array<std::pair<const char*, int64_t MemoryUse::*>>(
    {{"device", &MemoryUse::device}, {"host", &MemoryUse::host}, {"disk", &MemoryUse::disk}});

struct TimeUseName {
  const char* field;  // The name in JSON.
  const char* words;
};

// The rows are in the order of `TimeUse`.
constexpr auto kTimeUses = std::to_array<TimeUseName>({{"compute", "compute"},
                                                       {"memory", "memory traffic"},
                                                       {"recomputation", "recomputation"},
                                                       {"within_hosts", "communication within hosts"},
                                                       {"between_hosts", "communication between hosts"},
                                                       {"bubble", "pipeline bubble"},
                                                       {"offload", "offload"}});

std::string row(std::string_view label, const std::string& text) {
  return fmt::format("{:<11}{}\n", label, text);
}

// A row has one column for each stage, and is left out if all of them are zero.
std::string table_row(const Plan& plan, const std::string& label,
                      const std::function<int64_t(StagePlan)>& bytes) {
  std::string line = fmt::format("  {:<30}", label);
  bool any = false;
  for (const StagePlan& stage : plan.stages) {
    any = any || bytes(stage) > 0;
    line += fmt::format("{:>12}", byte_size(bytes(stage)));
  }
  return any ? line + "\n" : "";
}

std::string tables(const Plan& plan) {
  std::string text = fmt::format("\n{:<{}}", "bytes on each rank", plan.stages.size() > 1 ? 32 : 0);
  for (size_t stage = 0; plan.stages.size() > 1 && stage < plan.stages.size(); ++stage)
    text += fmt::format("{:>12}", fmt::format("stage {}", stage));
  text += "\n";
  for (const auto& [place, field] : kPlaces) {
    for (const MemoryUse& use : plan.stages.front().engine.memory.uses) {
      text += table_row(plan, fmt::format("{}: {}", place, use.purpose),
                        [&](StagePlan stage) { return stage.engine.memory.of(use.purpose).*field; });
    }
    text += table_row(plan, fmt::format("{}: TOTAL", place),
                      [&](const StagePlan& stage) { return stage.engine.memory.total.*field; });
  }
  text +=
      table_row(plan, "reserve (an estimate)", [&](const StagePlan&) { return plan.device.reserved_memory; });
  for (const Axis axis : kAxes) {
    text += table_row(plan, fmt::format("sent each step: {}", name_of(axis)),
                      [&](const StagePlan& stage) { return stage.step.sent_bytes[axis]; });
  }
  return text;
}

std::string roofline_table(const Roofline& roofline, int64_t tokens) {
  std::string text = fmt::format("\n{:<32}{:>12}{:>12}{}\n", "least work of a step, per rank", "bytes",
                                 "GFLOP", roofline.rates ? " roofline ms" : "");
  const auto add_row = [&](const Roofline::Row& work) {
    text +=
        fmt::format("  {:<30}{:>12}{:>12.1f}{}\n", work.kernel, byte_size(std::llround(work.bytes)),
                    work.operations / 1e9, roofline.rates ? fmt::format("{:>12.2f}", work.milliseconds) : "");
  };
  std::ranges::for_each(roofline.rows, add_row);
  add_row(roofline.total);
  if (!roofline.rates) return text;
  return text +
         fmt::format(
             "  a bound, not a measurement: {} tokens/s at the maker's {} TFLOP/s and {} GB/s\n",
             with_commas(std::llround(1000 * static_cast<double>(tokens) / roofline.total.milliseconds)),
             roofline.rates->tflops, roofline.rates->gigabytes);
}

std::string precision_of(const Plan& plan) {
  return plan.config.trainer.fp8 ? "fp8" : std::string(name_of(plan.precision));
}

Json roofline_json(const Roofline& roofline) {
  const auto work_of = [&](const Roofline::Row& work) {
    return Json{{"bytes", work.bytes},
                {"operations", work.operations},
                {"milliseconds", roofline.rates ? Json(work.milliseconds) : Json()}};
  };
  Json json = work_of(roofline.total);
  for (const Roofline::Row& work : roofline.rows) json["kernels"][std::string(work.kernel)] = work_of(work);
  return json;
}

std::string time_text(double milliseconds) {
  const double seconds = milliseconds / 1000;
  if (seconds < 0.9995) return fmt::format("{:.3g} ms", milliseconds);
  if (seconds < 600) return fmt::format("{:.3g} s", seconds);
  if (seconds < 2 * 3600) return fmt::format("{:.0f} minutes", seconds / 60);
  if (seconds < 48 * 3600) return fmt::format("{:.1f} hours", seconds / 3600);
  return fmt::format("{:.1f} days", seconds / (24 * 3600));
}

std::string shares_text(const StepTime& time) {
  std::vector<std::string> shares;
  for (size_t use = 0; use < time.size(); ++use) {
    if (const double percent = 100 * time.at(use) / time.total(); percent >= 0.5)
      shares.push_back(fmt::format("{:.0f}% {}", percent, kTimeUses.at(use).words));
  }
  return fmt::format("{}", fmt::join(shares, ", "));
}

std::string mesh_text(const Mesh& mesh) {
  return fmt::format("{} data x {} pipeline {}x {} tensor{}", mesh.data, mesh.pipeline,
                     mesh.context > 1 ? fmt::format("x {} context ", mesh.context) : "", mesh.tensor,
                     mesh.expert > 1 ? fmt::format("; experts split over {}", mesh.expert) : "");
}

std::optional<double> run_hours(const Plan& plan, const StepTime& step) {
  if (!plan.steps) return std::nullopt;
  return static_cast<double>(*plan.steps) * step.total() / 3.6e6;
}

std::string estimate_rows(const Plan& plan, const StepEstimate& estimate) {
  const double step = estimate.time.total();
  const auto tokens =
      static_cast<double>(plan.config.trainer.global_batch_size * plan.config.data.seq_length);
  std::string text = row(
      "step",
      fmt::format(
          "{} (estimate){}", time_text(step),
          tokens > 0 ? fmt::format(", {} tokens/s", with_commas(std::llround(1000 * tokens / step))) : ""));
  if (const std::optional<double> hours = run_hours(plan, estimate.time)) {
    const double gpu_hours = *hours * plan.ranks;
    text += row("whole run",
                fmt::format("{}{} (estimate), without validation and checkpoints", time_text(*hours * 3.6e6),
                            plan.device.kind == "cpu"
                                ? ""
                                : fmt::format(" and {} GPU-hours",
                                              gpu_hours < 100 ? fmt::format("{:.2g}", gpu_hours)
                                                              : with_commas(std::llround(gpu_hours)))));
  }
  return text + row("time", shares_text(estimate.time));
}

std::string answer_text(const Plan& plan) {
  const std::string hardware = fmt::format("{} x {}", with_commas(plan.ranks), plan.device.name);
  if (!plan.problems.empty()) {
    const bool has_layouts = plan.layouts && !plan.layouts->empty();
    return row("fits", fmt::format("{} on {}",
                                   has_layouts ? "only with other settings, such as those below,"
                                               : "no, not as configured,",
                                   hardware));
  }
  int64_t fullest = 0;
  for (const StagePlan& stage : plan.stages) {
    const MemoryUse& need = stage.engine.memory.total;
    fullest = std::max(fullest, need.device + (plan.device.kind == "cpu" ? need.host : 0));
  }
  std::string text = row("fits", fmt::format("yes, on {}: the fullest rank takes {} of {}", hardware,
                                             byte_size(fullest), byte_size(plan.device_bytes)));
  text += estimate_rows(plan, plan.estimate.value());
  if (const auto changes = plan.chosen ? plan.chosen->changes_to(plan.config) : std::vector<std::string>{};
      !changes.empty())
    text += row("layout", fmt::format("parallel.auto chooses {}", fmt::join(changes, " ")));
  return text;
}

std::string memory_text(const FoundLayout& found) {
  std::string text = fmt::format("{} on the fullest rank", byte_size(found.memory.device));
  if (found.choice.offload == Offload::kCpu)
    text += fmt::format(", and {} on its host", byte_size(found.memory.host));
  if (found.memory.disk > 0) text += fmt::format(", and {} on disk", byte_size(found.memory.disk));
  return text;
}

// Returns the keys of the layout that a search leaves as they are.
std::vector<std::string> kept_keys(const Config& config) {
  std::vector<std::string> kept;
  std::ranges::set_difference(open_layout_keys(Config{}), open_layout_keys(config), std::back_inserter(kept));
  return kept;
}

std::string layouts_text(const Plan& plan) {
  if (!plan.layouts || plan.layouts->empty()) return "";
  std::string text =
      "\nThe fastest layouts that fit, with estimated times, and the settings to add to this command's "
      "own:\n";
  int place = 0;
  for (const auto& [found, overrides] : *plan.layouts) {
    const StepTime& time = found.estimate.time;
    const std::optional<double> hours = run_hours(plan, time);
    const int64_t sent = found.estimate.bytes_between_hosts;
    text += fmt::format(
        "{}. {} a step{}: {}\n   {}{}\n   {}\n   {}\n", ++place, time_text(time.total()),
        hours ? ", " + time_text(*hours * 3.6e6) + " in all" : "",
        mesh_text(found.choice.mesh(plan.ranks, 0)), memory_text(found),
        sent > 0 ? fmt::format("; a rank sends {} a step between hosts", byte_size(sent)) : "",
        shares_text(time),
        overrides.empty() ? "(the config as it is)" : fmt::format("{}", fmt::join(overrides, " ")));
  }
  if (const std::vector<std::string> kept = kept_keys(plan.config); !kept.empty())
    text += fmt::format("Kept as set: {}. KEY=null lets the search choose one.\n", fmt::join(kept, ", "));
  return text;
}

std::string remedies_text(const Plan& plan, const Remedies& remedies) {
  if (!remedies.nearest_ranks.empty()) {
    return fmt::format(
        "No layout can use {} ranks with a global batch of {} and the keys that are set; the nearest counts "
        "that "
        "can: {}",
        plan.ranks, plan.config.trainer.global_batch_size, fmt::join(remedies.nearest_ranks, ", "));
  }
  std::string ways;
  if (remedies.drops_fp8_weights) ways += "\n  weights rounded at each use: trainer.keep_fp8_weights=false";
  if (remedies.more_ranks)
    ways += fmt::format("\n  {} {}: --ranks {}", *remedies.more_ranks,
                        plan.device.kind == "cpu" ? "ranks with as much memory each" : "GPUs",
                        *remedies.more_ranks);
  if (remedies.lora != Remedies::Lora::kNo) {
    ways += fmt::format("\n  LoRA{}:{}{}", plan.config.model.from ? "" : ", to fine-tune such a model",
                        plan.config.lora.is_on() ? "" : fmt::format(" lora.r={}", kRemedyLoraRank),
                        remedies.lora == Remedies::Lora::kQuantized ? " lora.base_precision=nf4" : "");
  }
  if (remedies.seq_length)
    ways += fmt::format("\n  a shorter length: data.seq_length={}", *remedies.seq_length);
  if (ways.empty()) return "No layout fits on these ranks; use larger GPUs, or shrink the model.";
  return "No layout fits on these ranks. With any of these, --search finds one:" + ways;
}

Json mesh_json(const Mesh& mesh) {
  return {{"data", mesh.data},
          {"pipeline", mesh.pipeline},
          {"tensor", mesh.tensor},
          {"context", mesh.context},
          {"expert", mesh.expert}};
}

Json estimate_json(const Plan& plan, const StepEstimate& estimate) {
  const std::optional<double> hours = run_hours(plan, estimate.time);
  Json json = {{"step_ms", estimate.time.total()},
               {"run_hours", hours ? Json(*hours) : Json()},
               {"gpu_hours", hours && plan.device.kind != "cpu" ? Json(*hours * plan.ranks) : Json()},
               {"sent_between_hosts_bytes", estimate.bytes_between_hosts}};
  for (size_t use = 0; use < estimate.time.size(); ++use)
    json["time_ms"][kTimeUses.at(use).field] = estimate.time.at(use);
  return json;
}

Json remedies_json(const Remedies& remedies) {
  return {{"nearest_ranks", remedies.nearest_ranks},
          {"ranks", remedies.more_ranks ? Json(*remedies.more_ranks) : Json()},
          {"lora", remedies.lora == Remedies::Lora::kNo
                       ? Json()
                       : Json(remedies.lora == Remedies::Lora::kPlain ? "lora" : "qlora")},
          {"seq_length", remedies.seq_length ? Json(*remedies.seq_length) : Json()},
          {"keep_fp8_weights", remedies.drops_fp8_weights ? Json(false) : Json()}};
}

}  // namespace

std::string plan_failure(const Plan& plan) {
  if (plan.layouts ? !plan.layouts->empty() : plan.problems.empty()) return "";
  std::vector<std::string> lines;
  if (!plan.problems.empty()) lines.push_back(fmt::format("{}", fmt::join(plan.problems, "\n  and ")));
  const bool has_suggestion = plan.suggestion && !plan.suggestion->empty();
  if (plan.remedies) lines.push_back(remedies_text(plan, *plan.remedies));
  if (has_suggestion) {
    lines.push_back(fmt::format("The cheapest settings that fit{}: {}",
                                plan.remedies ? ", if the keys that are set may change" : "",
                                fmt::join(*plan.suggestion, " ")));
  }
  return fmt::format("{}", fmt::join(lines, "\n"));
}

std::string plan_text(const Plan& plan) {
  std::string text = answer_text(plan) + layouts_text(plan) + "\n";
  text += row("model", plan.model);
  text += row("device", fmt::format("{}: {}, with {} for each rank's tensors", plan.device.kind,
                                    plan.device.name, byte_size(std::max<int64_t>(plan.device_bytes, 0))));
  const MachineRates& rates = plan.rates;
  text +=
      row("rates",
          fmt::format("{:.4g} TFLOP/s and {:.4g} GB/s of memory; links of {:.3g} GB/s within a host of {}, "
                      "and {:.3g} GB/s beyond{}",
                      rates.tflops, rates.memory, rates.link, rates.ranks_per_host, rates.network,
                      plan.device.kind == "cpu" ? "; a CPU's are assumed" : ""));
  text += row("precision", precision_of(plan));
  text += row("steps", plan.steps ? with_commas(*plan.steps) : "as many as the data gives");
  if (!plan.stages.empty()) {
    const Mesh& mesh = plan.mesh;
    text += row("ranks", fmt::format("{}: {}", mesh.ranks(), mesh_text(mesh)));
    text +=
        row("batch", fmt::format("{} sample{} a step: {} x {} on each replica", plan.batch.global_size,
                                 plan.batch.global_size == 1 ? "" : "s",
                                 plan.batch.micro_batches(plan.batch.global_size), plan.batch.micro_size));
    std::vector<int64_t> layers;
    layers.reserve(plan.stages.size());
    for (const StagePlan& stage : plan.stages) layers.push_back(stage.layers);
    if (mesh.pipeline > 1) {
      text +=
          row("pipeline", fmt::format("{} layers; idle for {:.1f}% of a step if the stages are equally fast",
                                      fmt::join(layers, " + "), 100 * plan.stages.front().step.idle_share));
    }
    text += tables(plan);
    if (plan.roofline)
      text += roofline_table(*plan.roofline, plan.batch.global_size * plan.config.data.seq_length);
  }
  for (const std::string& note : plan.notes) text += fmt::format("note: {}\n", note);
  return text;
}

std::string plan_json(const Plan& plan) {
  const auto bytes_of = [](const MemoryUse& use) {
    Json json;
    for (const auto& [place, field] : kPlaces) json[place] = use.*field;
    return json;
  };
  Json json = {{"fits", plan.problems.empty()},
               {"problems", plan.problems},
               {"suggestion", plan.suggestion ? Json(*plan.suggestion) : Json()},
               {"notes", plan.notes},
               {"parameters", plan.parameters},
               {"steps", plan.steps ? Json(*plan.steps) : Json()},
               {"device", plan.device.kind},
               {"precision", precision_of(plan)},
               {"available_bytes", plan.device_bytes},
               {"estimated_reserve_bytes", plan.device.reserved_memory},
               {"stages", Json::array()}};
  for (const StagePlan& stage : plan.stages) {
    json["mesh"] = mesh_json(plan.mesh);
    json["micro_batch_size"] = plan.batch.micro_size;
    json["micro_batches"] = plan.batch.micro_batches(plan.batch.global_size);
    json["idle_share"] = stage.step.idle_share;
    Json entry = {
        {"rank", stage.rank}, {"layers", stage.layers}, {"total", bytes_of(stage.engine.memory.total)}};
    for (const MemoryUse& use : stage.engine.memory.uses) entry["memory"][use.purpose] = bytes_of(use);
    for (const Axis axis : kAxes) {
      if (axis != Axis::kWorld) entry["sent_bytes"][name_of(axis)] = stage.step.sent_bytes[axis];
    }
    json["stages"].push_back(entry);
  }
  if (plan.roofline) json["floor"] = roofline_json(*plan.roofline);
  if (plan.estimate) json.update(estimate_json(plan, *plan.estimate));
  json["rates"] = {{"tflops", plan.rates.tflops},
                   {"memory_bandwidth", plan.rates.memory},
                   {"link_bandwidth", plan.rates.link},
                   {"network_bandwidth", plan.rates.network},
                   {"offload_bandwidth", plan.rates.offload},
                   {"disk_bandwidth", plan.rates.disk}};
  if (plan.chosen) json["chosen"] = plan.chosen->overrides_for(plan.config);
  if (plan.layouts) json["layouts"] = Json::array();
  for (const auto& [found, overrides] : plan.layouts.value_or(std::vector<RankedLayout>{})) {
    Json entry = {{"overrides", overrides},
                  {"mesh", mesh_json(found.choice.mesh(plan.ranks, 0))},
                  {"memory", bytes_of(found.memory)}};
    entry.update(estimate_json(plan, found.estimate));
    json["layouts"].push_back(entry);
  }
  if (plan.remedies) json["remedies"] = remedies_json(*plan.remedies);
  json["config"] = to_yaml(plan.config);
  return json.dump(1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace trainer
