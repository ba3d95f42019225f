#include "trainer/engine/memory.h"

#include <algorithm>
#include <cstddef>

namespace trainer {
namespace {

Tensor field(const Tensor& record, size_t offset, DType dtype, int64_t count) {
  const Tensor bytes = record.slice(static_cast<int64_t>(offset), count * size_of(dtype));
  return {bytes.device, bytes.data, dtype, count};
}

Tensor take_boundary(Arena& arena, const Model& model) {
  return arena.take(model.limits.precision, model.limits.max_rows, model.width);
}

int64_t scratch_bytes(const Model& model) {
  int64_t bytes = 0;
  for (const auto& block : model.blocks) bytes = std::max(bytes, block->needs().scratch_bytes);
  return bytes;
}

}  // namespace

StepTensors::StepTensors(Arena& arena)
    : all(arena.take_bytes(sizeof(StepValues))),
      summed(field(all, offsetof(StepValues, totals), DType::kF64, 2 + Votes{}.size())),
      totals(summed.slice(0, 2)),
      loss_sum(summed.slice(0, 1)),
      gradient_squares(summed.slice(1, 1)),
      gradient_scale(field(all, offsetof(StepValues, gradient_scale), DType::kF32, 1)) {}

ActivationSlot::ActivationSlot(Arena& arena, const Model& model, const BatchGeometry& geometry)
    : micro_batch(arena.take_bytes(geometry.micro_batch_bytes())), boundaries(model.blocks.size() + 1) {
  for (size_t block = 0; block < model.blocks.size(); ++block) {
    if (block > 0) boundaries[block] = take_boundary(arena, model);
    saved.push_back(arena.take_bytes(model.blocks[block]->needs().saved_bytes));
  }
}

EngineMemory::EngineMemory(Arena& arena, const Device& device, const Model& model,
                           const BatchGeometry& geometry, const PlacementOptions& options)
    : placement(make_placement(arena, model, options)),
      step(arena),
      activations(arena, model, geometry),
      grad(take_boundary(arena, model)),
      scratch(arena.take_bytes(scratch_bytes(model))),
      workspace(arena.take_bytes(device.workspace_bytes(model.limits))) {}

}  // namespace trainer
