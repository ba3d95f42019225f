#include "trainer/run/summary.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/text.h"
#include "trainer/report/console.h"
#include "trainer/run/optim_settings.h"

namespace trainer {
namespace {

void print_row(std::string_view label, const std::string& text) { say(fmt::format("{:<11}{}", label, text)); }

std::string describe(const Schedule& schedule) {
  if (schedule.kind == Schedule::Kind::kConstant) return "constant";
  return fmt::format("CosineAnnealing(max_steps={}, warmup_steps={}, constant_steps={}, min_lr={:g})",
                     schedule.max_steps, schedule.warmup_steps, schedule.constant_steps, schedule.floor);
}

std::string describe(DType precision, const LossScaleOptions& scale) {
  if (precision == DType::kF32) return "fp32";
  std::string text = fmt::format("{} with fp32 master weights and gradients", name_of(precision));
  if (precision != DType::kF16) return text;
  if (!scale.dynamic) return text + fmt::format("; loss scale {}", scale.initial_scale);
  return text + fmt::format("; dynamic loss scale from {} (window={}, hysteresis={}, min={})",
                            scale.initial_scale, scale.window, scale.hysteresis, scale.min_scale);
}

std::string describe_ranks(const Launch& launch, const Config::Parallel& parallel) {
  std::string ranks = launch.launcher == "none" ? "1 rank"
                                                : fmt::format("{} data-parallel, started by {}",
                                                              launch.world_size, launch.launcher);
  if (launch.world_size == 1) return ranks;
  const double chunk = parallel.grad_allreduce_chunk_size_mb;
  return fmt::format("{}; gradients reduced {}, {} the backward pass", ranks,
                     chunk > 0 ? fmt::format("in chunks of {} MiB", chunk) : "tensor by tensor",
                     parallel.async_grad_allreduce ? "during" : "after");
}

// Keys that are set, but that this device, precision, launch or data leaves without effect.
void note_idle_keys(const Launch& launch, const Experiment& experiment, DType precision,
                    const Device& device) {
  const Config& config = experiment.config;
  const auto note = [&](bool idle, std::vector<std::string> keys, const std::string& circumstance) {
    std::erase_if(keys, [&](const std::string& key) { return !config.is_set(key); });
    if (idle && !keys.empty())
      say(fmt::format("note: no effect {}: {}", circumstance, fmt::join(keys, ", ")));
  };
  std::vector<std::string> scaling = {"amp.initial_scale", "amp.loss_scale_window", "amp.hysteresis",
                                      "amp.min_loss_scale"};
  note(precision == DType::kF16 && config.amp.loss_scale, scaling, "with a fixed loss scale");
  scaling.emplace_back("amp.loss_scale");
  note(precision != DType::kF16, scaling, fmt::format("in {}", name_of(precision)));
  note(launch.world_size == 1, {"parallel.async_grad_allreduce", "parallel.grad_allreduce_chunk_size_mb"},
       "on one rank");
  const bool on_cpu = device.info().kind == "cpu";
  note(!on_cpu && config.trainer.threads, {"trainer.threads"}, "on a GPU");
  note(on_cpu && !config.trainer.cuda_graphs, {"trainer.cuda_graphs"}, "on a CPU");
  note(on_cpu && !config.trainer.deterministic, {"trainer.deterministic"}, "on a CPU");
  note(config.trainer.devices && config.trainer.devices->count != launch.local_size, {"trainer.devices"},
       fmt::format("on the rank count under {}", launch.launcher));
  note(experiment.task.validation.empty(), {"trainer.val_check_interval", "trainer.limit_val_batches"},
       "without a validation set");
  note(config.trainer.max_steps.has_value(), {"optim.sched.max_steps"}, "beside trainer.max_steps");
}

}  // namespace

void print_summary(const Job& job, const Experiment& experiment, const Layout& layout, const Device& device,
                   const Kernels& kernels) {
  const Config& config = experiment.config;
  const ModelSpec& spec = experiment.task.model;
  const BatchGeometry& geometry = layout.engine.geometry;
  const OptimizerOptions& optimizer = layout.engine.placement.optimizer;

  print_row("run", config.run.dir);
  print_row("device", fmt::format("{}: {}", device.info().kind, device.info().name));
  print_row("kernels", kernels.describe());
  print_row("ranks", describe_ranks(job.launch(), config.parallel));
  print_row("precision", describe(layout.precision(), loss_scale_options(config.amp, layout.precision())));
  print_row("model", fmt::format("{}, {} parameters: {} layers, width {}, {} heads, vocabulary {}", spec.arch,
                                 with_commas(layout.model.table.parameter_count()), spec.num_layers,
                                 spec.hidden_size, spec.num_attention_heads, with_commas(spec.vocab_size)));
  print_row("memory",
            fmt::format("{} a rank; flat buffers: weights {}, gradients {}, optimizer {}",
                        byte_size(layout.memory.total), byte_size(layout.memory.state.weights),
                        byte_size(layout.memory.state.gradients), byte_size(layout.memory.state.optimizer)));
  std::string data = fmt::format("{} samples of {} tokens", with_commas(experiment.task.train->size()),
                                 config.data.seq_length);
  for (const ValidationSet& set : experiment.task.validation) {
    data += fmt::format("; {} in {}", with_commas(set.samples->size()), set.name);
  }
  print_row("data", data);
  print_row("batch", fmt::format("{} samples a step: {} x {} on each rank", geometry.global_size,
                                 geometry.micro_batches(geometry.global_size), geometry.micro_size));
  print_row("optimizer",
            fmt::format("{}(lr={}, betas=[{}, {}], eps={}, weight_decay={}), gradient_clip_val={}",
                        config.optim.name, config.optim.lr, optimizer.beta1, optimizer.beta2,
                        optimizer.epsilon, optimizer.weight_decay, optimizer.clip_norm));
  print_row("schedule", describe(experiment.schedule));
  note_idle_keys(job.launch(), experiment, layout.precision(), device);
}

}  // namespace trainer
