#include "trainer/run/layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>

#include "core/text.h"
#include "trainer/run/model_settings.h"
#include "trainer/run/optim_settings.h"

namespace trainer {
namespace {

Layout layout_with(const Job& job, const Experiment& experiment, const Device& device, DType precision,
                   int64_t micro_size) {
  const Config& config = experiment.config;
  Layout layout;
  ModelOptions options = model_options(config, experiment.task);
  options.precision = precision;
  options.micro_batch_size = micro_size;
  options.head_chunk_tokens = config.trainer.head_chunk_tokens.value_or(device.info().head_chunk_tokens);
  layout.model = experiment.task.build_model(experiment.task.model, options);
  layout.model.limits.deterministic = config.trainer.deterministic;
  layout.engine = {
      .geometry = {.global_size = config.trainer.global_batch_size,
                   .micro_size = micro_size,
                   .payload_bytes = experiment.task.train->payload_bytes(micro_size),
                   .rank = job.rank(),
                   .ranks = job.size()},
      .placement = {.optimizer = optimizer_options(config),
                    .reduction = {.overlap = config.parallel.async_grad_allreduce,
                                  .chunk_bytes = config.parallel.grad_allreduce_chunk_size_mb * kMebibyte}},
      .replay = config.trainer.cuda_graphs};
  layout.memory = plan_memory(device, layout.model, layout.engine);
  return layout;
}

// Total memory rather than free, so that the choice, and with it the result, is the same on every start.
int64_t memory_per_rank(Job& job, const DeviceInfo& info) {
  const int sharers = info.kind == "cpu" ? job.launch().local_size : 1;
  int64_t least = info.total_memory / sharers - info.reserved_memory;
  for (const std::string& other : job.all_gather(std::to_string(least))) {
    least = std::min<int64_t>(least, std::stoll(other));
  }
  return least;
}

DType common_precision(Job& job, const Config& config, DType precision) {
  if (const std::string leaders = job.broadcast(std::string(name_of(precision)));
      leaders != name_of(precision)) {
    config.refuse("trainer.precision",
                  fmt::format("auto means {} here but {} on rank 0; name one", name_of(precision), leaders));
  }
  return precision;
}

}  // namespace

Layout choose_layout(Job& job, const Experiment& experiment, const Device& device,
                     std::optional<DType> precision) {
  const Config& config = experiment.config;
  const DType dtype = common_precision(job, config, precision.value_or(device.info().preferred_precision));
  const int64_t memory = memory_per_rank(job, device.info());
  const int64_t share = ceil_div(config.trainer.global_batch_size, job.size());
  const std::optional<int64_t> chosen = config.trainer.micro_batch_size;

  int64_t limit = std::clamp<int64_t>(
      chosen.value_or(device.info().useful_tokens / experiment.task.sample_length), 1, share);
  while (true) {
    // Of the sizes that need equally many passes, the smallest leaves the fewest rows unused.
    const int64_t size = chosen ? limit : ceil_div(share, ceil_div(share, limit));
    Layout layout = layout_with(job, experiment, device, dtype, size);
    if (layout.memory.total <= memory) return layout;
    if (chosen || size == 1) {
      config.refuse(
          "trainer.micro_batch_size",
          fmt::format("{} needs {} on each rank, and {} has {} for it; {}", size,
                      byte_size(layout.memory.total), device.info().name, byte_size(memory),
                      size > 1 ? "lower it, or set it to auto" : "shrink the model or data.seq_length"));
    }
    limit = size - 1;
  }
}

}  // namespace trainer
