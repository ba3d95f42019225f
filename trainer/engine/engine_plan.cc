#include "trainer/engine/engine_plan.h"

#include "trainer/engine/memory.h"
#include "trainer/engine/state_dict.h"

namespace trainer {

EnginePlan plan_engine(const Device& device, const Model& model, const EngineOptions& options) {
  MemoryPlanner planner;
  const EngineMemory memory(planner, device, model, options);
  EnginePlan plan{.memory = planner.plan};
  if (!options.trains()) return plan;
  for (const StatePart& part : parts_of(model.table, memory.placement))
    plan.saved_bytes += part.region.count * size_of(DType::kF32);

  const ActionList list = schedule_actions(
      pipeline_shape(options, options.geometry.micro_batches(options.geometry.global_size), true),
      options.mesh.stage());
  ByAxis<Traffic> traffic;
  for (const Axis axis : kAxes) traffic[axis] = Traffic(options.mesh.size(axis));
  memory.placement.plan_traffic(list.actions, traffic);
  for (const Action& action : list.actions) {
    if (action.outbox != Action::kNone) traffic[Axis::kPipeline].send(memory.grad.bytes());
    if (action.kind != Action::Kind::kBackward) continue;
    for (size_t block = memory.stage.chunks[action.chunk].first;
         block < memory.stage.chunks[action.chunk].end; ++block) {
      traffic[Axis::kTensor].scatter_or_gather(model.blocks[block]->needs().exchanged_bytes);
    }
  }
  for (const Axis axis : kAxes) plan.sent_bytes[axis] = traffic[axis].bytes();
  plan.idle_share = list.idle_share;
  return plan;
}

}  // namespace trainer
