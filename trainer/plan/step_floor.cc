#include "trainer/plan/step_floor.h"

#include <algorithm>

#include "core/cost/counting_kernels.h"
#include "trainer/setup/utilization.h"

namespace trainer {
namespace {

// Both passes of every block over one micro-batch, on tensors that have shapes but no memory.
void run_blocks(Kernels& kernels, const Model& model, const BatchGeometry& geometry) {
  const DType precision = model.limits.precision;
  Arena arena;
  SegmentViews weights;
  SegmentViews gradients;
  for (const int64_t size : model.table.segment_sizes()) {
    weights.segments.push_back(arena.take(precision, size));
    gradients.segments.push_back(arena.take(DType::kF32, size));
  }
  const Tensor stream = arena.take(precision, model.limits.max_rows, model.width);
  const BlockCall call{.kernels = kernels,
                       .training = true,
                       .batch = {arena, geometry},
                       .weights = weights,
                       .gradients = gradients,
                       .input = stream,
                       .output = stream,
                       .grad = stream,
                       .gradient_scale = arena.take(DType::kF32, 1)};
  for (const auto& block : model.blocks) block->forward(call);
  for (const auto& block : model.blocks) block->backward(call);
}

// Gradients are zeroed, and read for the norm and for the update; state is read and written, and so are the
// weights if they are their own masters.
Cost update_cost(const Layout& layout, int64_t parameters) {
  const Mesh& mesh = layout.engine.mesh;
  const int64_t elements = parameters / (mesh.tensor * mesh.pipeline * layout.engine.shards());
  const int64_t weight_bytes = (layout.precision() == DType::kF32 ? 2 : 1) * size_of(layout.precision());
  MemoryPlan memory = layout.plan.memory;
  return {"update", elements * (3 * size_of(DType::kF32) + weight_bytes) + 2 * memory.of("optimizer").device};
}

void add(StepFloor& floor, const Cost& cost, double times) {
  auto row = std::ranges::find(floor.rows, cost.kernel, &StepFloor::Row::kernel);
  if (row == floor.rows.end()) row = floor.rows.insert(row, {cost.kernel});
  for (StepFloor::Row* sum : {&*row, &floor.total}) {
    sum->bytes += times * static_cast<double>(cost.bytes);
    sum->operations += times * static_cast<double>(cost.operations);
    if (floor.rates) sum->milliseconds += times * cost.floor_milliseconds(*floor.rates);
  }
}

}  // namespace

StepFloor step_floor(const Config& config, const Task& task, const Hardware& hardware, const Layout& layout) {
  const BatchGeometry& geometry = layout.engine.geometry;
  const Model whole =
      task.build_model(task.model, model_options_on(hardware, config, task, geometry.micro_size));
  const double times =
      static_cast<double>(geometry.global_size) / static_cast<double>(geometry.micro_size * hardware.ranks);
  StepFloor floor{.rates = peak_rates(hardware.device.info(), hardware.precision)};
  for (const Cost& cost : count_costs([&](Kernels& kernels) { run_blocks(kernels, whole, geometry); }))
    add(floor, cost, times);
  add(floor, update_cost(layout, whole.table.parameter_count()), 1);
  return floor;
}

}  // namespace trainer
