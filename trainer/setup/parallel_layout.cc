#include "trainer/setup/parallel_layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "comm/job/device_binding.h"
#include "core/text.h"
#include "trainer/setup/layout_choice.h"
#include "trainer/setup/optim_settings.h"

namespace trainer {
namespace {

Unpadded unpadded_layout(const Config& config, const Task& task, const Hardware& hardware, const Mesh& mesh,
                         int64_t micro_batch_size) {
  if (!task.unpadded || config.data.pad) return {};
  const int64_t sample_multiple = config.model.attention_dropout > 0 ? DropoutMask::kGroupSize : 1;
  const int64_t row_multiple = int64_t{mesh.context} * (config.parallel.sequence ? mesh.tensor : 1);
  return {
      .max_rows = round_up(micro_batch_size * round_up(task.sample_length, sample_multiple), row_multiple),
      .sample_multiple = sample_multiple,
      .row_multiple = row_multiple,
      .few_sizes = !hardware.on_cpu(),
      // In local mode, a replica's weights depend on which samples it gets.
      .across_ranks = !config.trains || config.parallel.mode != "local",
      // A pipeline's bubble grows as its micro-batches become fewer.
      .fewer_micro_batches = mesh.pipeline == 1,
      .shares_prefixes = task.shares_prefixes && row_multiple == 1};
}

// Returns the most samples in a micro-batch, if the routers need to tell them apart.
int64_t most_sequences(const Config& config, const Task& task, int64_t micro_batch_size,
                       const Unpadded& unpadded) {
  if (task.model.num_experts == 0 || !config.trains) return 0;
  return unpadded.max_rows > 0 ? std::min(config.trainer.global_batch_size, unpadded.max_rows)
                               : micro_batch_size;
}

// See `DeviceInfo::modest_activation_bytes`.
constexpr int64_t kModestDivisor = 4;

int64_t choose_head_chunk_tokens(const Config& config, const Task& task, const Hardware& hardware,
                                 const Mesh& mesh) {
  if (config.trainer.head_chunk_tokens) return *config.trainer.head_chunk_tokens;
  const DeviceInfo& device = hardware.device.info();
  const int64_t row_bytes = ceil_div(task.model.vocab_size, mesh.tensor) * size_of(hardware.precision);
  int64_t tokens = device.head_chunk_tokens;
  while (device.modest_activation_bytes > 0 && tokens > device.head_chunk_tokens / kModestDivisor &&
         tokens * row_bytes > device.modest_activation_bytes / kModestDivisor) {
    tokens /= 2;
  }
  return tokens;
}

ModelOptions model_options(const Config& config, const Task& task, const Hardware& hardware, const Mesh& mesh,
                           int64_t micro_batch_size, const Unpadded& unpadded) {
  constexpr double kRouterAuxLoss = 0.01;
  return {.precision = hardware.precision,
          .micro_batch_size = micro_batch_size,
          .seq_length = task.sample_length,
          .head_chunk_tokens = choose_head_chunk_tokens(config, task, hardware, mesh),
          .dropout = config.model.dropout,
          .attention_dropout = config.model.attention_dropout,
          .seed = static_cast<uint64_t>(config.run.seed),
          .recompute = LayoutChoice::of(config).recompute,
          .isolate_documents = task.isolate_documents,
          .zero_init_outputs = config.model.zero_init_outputs,
          .share = {mesh.tensor, mesh.tensor_rank(), config.parallel.sequence && mesh.tensor > 1},
          .small_up_to = config.parallel.zero_stage == 3 && mesh.size(Axis::kData) > 1
                             ? config.parallel.persistence_threshold
                             : 0,
          .is_frozen = frozen_tensors(config),
          .unpadded_rows = unpadded.max_rows,
          .lora_dropout = config.lora.dropout,
          .context = {mesh.context, mesh.context_rank()},
          .experts = {mesh.expert, mesh.expert_rank()},
          .sequences = most_sequences(config, task, micro_batch_size, unpadded),
          .router_aux_loss = config.model.router_aux_loss.value_or(config.model.from ? 0 : kRouterAuxLoss),
          .router_z_loss = config.model.router_z_loss,
          .fp8 = config.trains && config.trainer.fp8,
          .gelu_epilogue = config.trainer.gelu_epilogue};
}

EngineOptions engine_options(const Config& config, const Task& task, const Mesh& mesh,
                             int64_t micro_batch_size, const Unpadded& unpadded) {
  const ParallelSection& parallel = config.parallel;
  const int64_t samples = std::max(micro_batch_size, ceil_div(unpadded.max_rows, task.sample_length));
  EngineOptions options{.geometry = {.global_size = config.trainer.global_batch_size,
                                     .micro_size = micro_batch_size,
                                     .payload_bytes = task.train->payload_bytes(samples),
                                     .unpadded = unpadded,
                                     .context = {mesh.context, mesh.context_rank()},
                                     .length = task.sample_length,
                                     .sequences = most_sequences(config, task, micro_batch_size, unpadded)},
                        .mesh = mesh,
                        .virtual_stages = mesh.pipeline > 1 ? static_cast<int>(parallel.virtual_stages) : 1,
                        .layers_per_chunk = parallel.stage_layers.value_or(std::vector<int64_t>{}),
                        .zero_stage = static_cast<int>(parallel.zero_stage),
                        .reduction = {.overlap = parallel.async_grad_allreduce,
                                      .chunk_bytes = parallel.grad_allreduce_chunk_size_mb * kMebibyte,
                                      .fp32_accumulation = config.amp.fp32_grad_accum,
                                      .fp32_transfer = config.amp.fp32_grad_reduce},
                        .local = config.trains && parallel.mode == "local" && mesh.data > 1,
                        .optimizer = optimizer_options(config),
                        .overlaps_tensor = parallel.async_tensor,
                        .keeps_fp8_weights = config.trainer.keep_fp8_weights,
                        .replay = config.trainer.cuda_graphs};
  options.geometry.rank = options.batch_group().rank;
  options.geometry.ranks = options.batch_group().size;
  if (config.trains) options.run_folder = config.run.dir;
  if (options.local) {
    options.local_sync_every = parallel.local_sync_every.value_or(0);
    options.optimizer->separate_masters = true;
  }
  return options;
}

void choose_kernels(const Config& config, const ModelOptions& options, KernelLimits& limits) {
  const TrainerSection& keys = config.trainer;
  limits.deterministic = keys.deterministic;
  limits.bias_grad_epilogue = keys.bias_grad_epilogue;
  limits.split_key_gradient = keys.split_key_gradient;
  if (keys.cudnn_documents && (options.isolate_documents || options.unpadded_rows > 0))
    limits.longest_packed = options.seq_length;
  if (keys.tune_matmuls && config.trains)
    limits.matmul_choices = std::filesystem::path(config.run.dir) / "matmuls";
}

}  // namespace

Layout layout_of(const Config& config, const Task& task, const Hardware& hardware, int rank,
                 int64_t micro_batch_size, const ModelSpec* other_model) {
  const Mesh mesh = LayoutChoice::of(config).mesh(hardware.ranks, rank);
  const Unpadded unpadded = unpadded_layout(config, task, hardware, mesh, micro_batch_size);
  const ModelOptions options = model_options(config, task, hardware, mesh, micro_batch_size, unpadded);
  Layout layout{task.build_model(other_model != nullptr ? *other_model : task.model, options),
                engine_options(config, task, mesh, micro_batch_size, unpadded)};
  choose_kernels(config, options, layout.model.limits);
  layout.engine.parameters = parameter_settings(config, layout.model.table);
  layout.plan = plan_engine(hardware.device, layout.model, layout.engine);
  layout.plan.memory.add({.purpose = "batches", .host = 2 * layout.engine.geometry.max_bytes()});
  layout.plan.memory.add({.purpose = "checkpoint buffer",
                          .host = std::min(layout.plan.saved_bytes,
                                           static_cast<int64_t>(config.checkpoint.buffer_mb * kMebibyte))});
  return layout;
}

Layout padded_layout(const Config& config, const Task& task, const Hardware& hardware, int rank,
                     int64_t micro_batch_size) {
  if (!task.unpadded) return layout_of(config, task, hardware, rank, micro_batch_size);
  Config padded = config;
  padded.data.pad = true;
  return layout_of(padded, task, hardware, rank, micro_batch_size);
}

// The shards of a stage differ only where a frozen tensor is fused with a trainable one, and so has no
// moments.
Layout heaviest_layout(const Config& config, const Task& task, const Hardware& hardware, int stage,
                       int64_t micro_batch_size) {
  const Mesh mesh = LayoutChoice::of(config).mesh(hardware.ranks, 0).at(&Mesh::pipeline, stage);
  const auto of_replica = [&](int replica) {
    return layout_of(
        config, task, hardware,
        mesh.at(&Mesh::data, replica / mesh.context).at(&Mesh::context, replica % mesh.context).rank,
        micro_batch_size);
  };
  const auto weight = [](const Layout& layout) {
    return layout.plan.memory.total.device + layout.plan.memory.total.host;
  };
  Layout heaviest = of_replica(0);
  const auto is_masked = [](const Parameter& tensor) { return tensor.frozen && tensor.storage.trainable; };
  if (std::ranges::none_of(heaviest.model.table.parameters(), is_masked)) return heaviest;
  const int different = std::max(heaviest.engine.shard_group().size, mesh.context * mesh.expert);
  for (int replica = 1; replica < different; ++replica) {
    if (Layout other = of_replica(replica); weight(other) > weight(heaviest)) heaviest = std::move(other);
  }
  return heaviest;
}

int64_t reserve_for_groups(const Hardware& hardware, const Mesh& mesh, bool has_tensor_ring) {
  // NCCL takes about half of this for each peer of a pipeline stage, and a middle stage has two.
  constexpr int64_t kBytesPerGroup = 1024 * kMebibyte;
  // An all-to-all connects every peer, through up to 32 channels of 12 MiB.
  constexpr int64_t kBytesPerPeer = 384 * kMebibyte;
  // The device's own reserve holds only a part of what the first communicator takes.
  constexpr int64_t kBytesForTheFirst = 512 * kMebibyte;
  if (hardware.on_cpu() || mesh.ranks() == 1) return 0;
  const int64_t more_groups = std::ranges::count_if(
      kAxes, [&](Axis axis) { return axis != Axis::kWorld && mesh.size(axis) > 1 && !mesh.is_world(axis); });
  // Ranks that share a GPU communicate through sockets, whose buffers are in host memory.
  if (ranks_may_share_gpus()) return (1 + more_groups) * 128 * kMebibyte;
  // A ring of transfers sends to one peer and receives from one.
  const int64_t all_to_all_peers = mesh.context - 1 + mesh.expert - 1 + (has_tensor_ring ? 1 : 0);
  return kBytesForTheFirst + more_groups * kBytesPerGroup + all_to_all_peers * kBytesPerPeer;
}

std::string weights_problem(const Task& task, const Hardware& hardware) {
  int64_t elements = 0;
  const Model model = task.build_model(task.model, {.precision = hardware.precision});
  for (const SegmentSpec& segment : model.table.segments()) elements += segment.size;
  const int64_t least = elements / hardware.ranks * size_of(hardware.precision);
  if (least <= hardware.device_bytes) return "";
  return fmt::format("each rank needs {} for its share of the weights alone, and {} has {} for it",
                     byte_size(least), hardware.device.info().name,
                     byte_size(std::max<int64_t>(hardware.device_bytes, 0)));
}

std::string memory_problem(const Layout& layout, const Hardware& hardware) {
  const MemoryUse& need = layout.plan.memory.total;
  const int64_t device_bytes =
      hardware.device_bytes - reserve_for_groups(hardware, layout.engine.mesh, layout.has_tensor_ring());
  const auto shortage = [&](int64_t bytes, const std::string& where, int64_t available) {
    return fmt::format("at micro-batch size {}, rank {} needs {}, and {} has {} for it",
                       layout.engine.geometry.micro_size, layout.engine.mesh.rank, byte_size(bytes), where,
                       byte_size(std::max<int64_t>(available, 0)));
  };
  const int64_t on_device = need.device + (hardware.on_cpu() ? need.host : 0);
  if (on_device > device_bytes) return shortage(on_device, hardware.device.info().name, device_bytes);
  if (need.host > hardware.host_bytes) return shortage(need.host, "the host's memory", hardware.host_bytes);
  return "";
}

std::string memory_problem(const Config& config, const Task& task, const Hardware& hardware,
                           int64_t micro_batch_size) {
  std::string problem = weights_problem(task, hardware);
  for (int stage = 0; problem.empty() && stage < config.parallel.pipeline; ++stage)
    problem = memory_problem(heaviest_layout(config, task, hardware, stage, micro_batch_size), hardware);
  return problem;
}

int64_t choose_micro_batch_size(const Config& config, const Task& task, const Hardware& hardware) {
  const Mesh mesh = LayoutChoice::of(config).mesh(hardware.ranks, 0);
  const int64_t share = ceil_div(config.trainer.global_batch_size, mesh.data);
  if (config.trainer.micro_batch_size) return std::min(*config.trainer.micro_batch_size, share);
  // With four micro-batches for each of its stages, a pipeline is idle for under a fifth of the time.
  const int64_t least_passes = mesh.pipeline > 1 ? 4 * mesh.pipeline : 1;
  const DeviceInfo& device = hardware.device.info();
  const int64_t useful = device.useful_tokens * mesh.context / task.sample_length;
  const auto is_modest = [&](int64_t samples) {
    return device.modest_activation_bytes == 0 || samples <= ceil_div(useful, kModestDivisor) ||
           layout_of(config, task, hardware, 0, samples).plan.memory.of("activations").device <=
               device.modest_activation_bytes;
  };
  int64_t size = std::max<int64_t>(std::min(useful, share / least_passes), 1);
  for (;; --size) {
    // Of the sizes that need equally many passes, the smallest leaves the fewest rows unused.
    size = ceil_div(share, ceil_div(share, size));
    if (size == 1 || (memory_problem(config, task, hardware, size).empty() && is_modest(size))) return size;
  }
}

}  // namespace trainer
