#include "trainer/run/summary.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/text.h"
#include "trainer/report/console.h"
#include "trainer/run/amp_settings.h"
#include "trainer/run/model_settings.h"
#include "trainer/run/schedule_settings.h"

namespace trainer {
namespace {

void print_row(std::string_view label, const std::string& text) { say(fmt::format("{:<11}{}", label, text)); }

std::string describe_ranks(const Launch& launch, const ParallelSection& parallel) {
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
  for (const IdleKeys& idle : idle_amp_keys(config.amp, precision)) note(true, idle.keys, idle.circumstance);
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

void print_summary(const Job& job, const Experiment& experiment, const Worker& worker) {
  const Layout& layout = worker.layout;
  const Device& device = *worker.device;
  const Config& config = experiment.config;
  const ModelSpec& spec = experiment.task.model;
  const BatchGeometry& geometry = layout.engine.geometry;
  const OptimizerOptions& optimizer = layout.engine.placement.optimizer;

  print_row("run", config.run.dir);
  print_row("device", fmt::format("{}: {}", device.info().kind, device.info().name));
  print_row("kernels", worker.engine->kernels().describe());
  print_row("ranks", describe_ranks(job.launch(), config.parallel));
  print_row("precision", describe(config.amp, layout.precision()));
  print_row("model", describe(spec, layout.model.table.parameter_count()));
  print_row("memory",
            fmt::format("{} a rank; flat buffers: weights {}, gradients {}, optimizer {}",
                        byte_size(layout.memory.total), byte_size(layout.memory.state.weights),
                        byte_size(layout.memory.state.gradients), byte_size(layout.memory.state.optimizer)));
  for (const std::string& line : experiment.task.summary) print_row("data", line);
  print_row("batch", fmt::format("{} samples a step: {} x {} on each rank", geometry.global_size,
                                 geometry.micro_batches(geometry.global_size), geometry.micro_size));
  print_row("optimizer",
            fmt::format("{}(lr={}, betas=[{}, {}], eps={}, weight_decay={}), gradient_clip_val={}",
                        config.optim.name, config.optim.lr.value_or(0), optimizer.beta1, optimizer.beta2,
                        optimizer.epsilon, optimizer.weight_decay, optimizer.clip_norm));
  print_row("schedule", describe(experiment.schedule));
  note_idle_keys(job.launch(), experiment, layout.precision(), device);
}

}  // namespace trainer
