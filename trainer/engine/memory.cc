#include "trainer/engine/memory.h"

#include <algorithm>

namespace trainer {
namespace {

constexpr int64_t kStagingElements = kMebibyte;

Tensor take_boundary(Arena& arena, const Model& model) {
  return arena.take(model.limits.precision, model.table.share().stream_rows(model.limits.max_rows),
                    model.width);
}

StepTensors take_step(MemoryPlanner& planner) {
  const StepTensors step(planner.device);
  planner.charge("workspace");
  return step;
}

}  // namespace

Activations::Activations(Arena& arena, const Model& model, const BatchGeometry& geometry, BlockRange blocks)
    : micro_batch(arena.take_bytes(geometry.micro_batch_bytes())) {
  for (size_t block = blocks.first; block <= blocks.end; ++block) {
    boundaries.push_back(block > 0 && block < model.blocks.size() ? take_boundary(arena, model) : Tensor{});
    if (block < blocks.end) saved.push_back(arena.take_bytes(model.blocks[block]->needs().saved_bytes));
  }
}

PipelineShape pipeline_shape(const EngineOptions& options, int64_t micro_batches, bool training) {
  return {options.mesh.pipeline, options.virtual_stages, micro_batches, training};
}

EngineMemory::EngineMemory(MemoryPlanner& planner, const Device& device, const Model& model,
                           const EngineOptions& options)
    : stage(model, options), step(take_step(planner)), placement(planner, model, stage, step, options) {
  const BatchGeometry& geometry = options.geometry;
  int64_t slot_bytes = 0;
  int64_t scratch_bytes = 0;
  for (const BlockRange chunk : stage.chunks) {
    slot_bytes = std::max(slot_bytes, layout_bytes<Activations>(model, geometry, chunk));
    for (size_t block = chunk.first; block < chunk.end; ++block) {
      scratch_bytes = std::max(scratch_bytes, model.blocks[block]->needs().scratch_bytes);
    }
  }
  const ActionList bounds =
      schedule_bounds(pipeline_shape(options, geometry.micro_batches(geometry.global_size), options.trains()),
                      options.mesh.stage());
  slots.resize(bounds.slots);
  for (std::vector<Activations>& views : slots) {
    const Tensor bytes = planner.device.take_bytes(slot_bytes);
    for (const BlockRange chunk : stage.chunks)
      views.push_back(lay_out<Activations>(bytes, model, geometry, chunk));
  }
  p2p_buffers.resize(bounds.p2p_buffers);
  for (Tensor& p2p_buffer : p2p_buffers) p2p_buffer = take_boundary(planner.device, model);
  grad = take_boundary(planner.device, model);
  for (Tensor& rows : all_rows) {
    if (model.table.share().sequence)
      rows = planner.device.take(model.limits.precision, model.limits.max_rows, model.width);
  }
  scratch = planner.device.take_bytes(scratch_bytes);
  if (model.result_bytes > 0 && stage.chunks.back().end == model.blocks.size()) {
    results = planner.device.take_bytes(model.result_bytes);
    host_results =
        planner.host.take(DType::kU8, geometry.micro_batches(geometry.global_size), model.result_bytes);
  }
  planner.charge("activations");

  const int64_t staged = std::min(kStagingElements, model.table.parameter_count());
  workspace = planner.device.take_bytes(device.workspace_bytes(model.limits));
  device_staging = planner.device.take(DType::kF32, staged);
  host_staging = planner.host.take(DType::kF32, staged);
  host_step = planner.host.take_bytes(sizeof(StepValues));
  planner.charge("workspace");
}

}  // namespace trainer
