#include "trainer/engine/engine.h"

#include <cmath>

namespace trainer {

MemoryPlan plan_memory(const Device& device, const Model& model, const EngineOptions& options) {
  Arena arena;
  const EngineMemory memory(arena, device, model, options.geometry, options.placement);
  return {memory.placement->bytes(), arena.used()};
}

Engine::Engine(Device& device, Communicator& communicator, const Model& model, const EngineOptions& options)
    : model_(model),
      geometry_(options.geometry),
      replay_(options.replay),

      device_memory_(device.allocate(plan_memory(device, model, options).total, MemoryKind::kDevice)),
      host_values_(device.allocate(sizeof(StepValues), MemoryKind::kPinnedHost)),
      memory_(lay_out<EngineMemory>(device_memory_.bytes(), device, model, geometry_, options.placement)),
      placement_(*memory_.placement),
      backward_done_(device.create_event()),
      gradients_summed_(device.create_event()),
      step_done_(device.create_event()),
      compute_(device.create_stream(StreamRole::kCompute)),
      kernels_(device.create_kernels(*compute_, memory_.workspace, model.limits)),
      replayer_(*compute_),
      lane_(device, *compute_, communicator),
      state_(device, *compute_, *kernels_, model.table, placement_, communicator) {
  placement_.start(*compute_, lane_);
}

StepResult Engine::train(const Batch& batch, const StepRequest& request) {
  ensure(batch.scored_targets > 0, "a step needs scored targets");
  const auto targets = static_cast<double>(batch.scored_targets);
  placement_.optimizer().prepare(*compute_, request.number, request.learning_rate, request.loss_scale);
  run_blocks(batch,
             {.votes = request.votes, .gradient_scale = static_cast<float>(request.loss_scale / targets)},
             /*training=*/true);

  compute_->record(*backward_done_);
  const Tensor share = placement_.finish_gradients();
  compute_->record(*gradients_summed_);
  if (!share.empty()) kernels_->add_sum_of_squares(share, memory_.step.gradient_squares);
  sum_over_ranks();
  placement_.optimizer().update(*kernels_, memory_.step.totals);
  placement_.weights_changed();

  const StepValues& values = download_values();
  return {.applied = is_finite(values.totals),
          .loss = values.totals.loss / targets,
          .grad_norm = std::sqrt(values.totals.gradient_squares) / request.loss_scale,
          .learning_rate = request.learning_rate,
          .votes = values.votes,
          .communication_wait_ms = gradients_summed_->milliseconds_since(*backward_done_)};
}

double Engine::evaluate(const Batch& batch) {
  run_blocks(batch, {}, /*training=*/false);
  sum_over_ranks();
  return download_values().totals.loss;
}

void Engine::run_blocks(const Batch& batch, const StepValues& values, bool training) {
  *host_values_.bytes().as<StepValues>() = values;
  compute_->copy(host_values_.bytes(), memory_.step.all);

  const std::vector<Action> actions =
      single_stage_actions(model_.blocks.size(), batch.micro_batches, training);
  placement_.begin(actions);
  for (const Action& action : actions) {
    if (action.pass == Action::Pass::kForward) {
      compute_->copy(geometry_.micro_batch_in(batch.bytes, action.micro_batch),
                     memory_.activations.micro_batch);
    }
    if (replay_ && placement_.is_passive(action)) {
      replayer_.run(action, training, [&] { run_action(action, training); });
    } else {
      run_action(action, training);
    }
  }
}

void Engine::run_action(const Action& action, bool training) {
  const bool forward = action.pass == Action::Pass::kForward;
  for (size_t done = 0; done < action.end_block - action.first_block; ++done) {
    run_block(forward ? action.first_block + done : action.end_block - 1 - done, action, training);
  }
}

void Engine::run_block(size_t block, const Action& action, bool training) {
  const bool forward = action.pass == Action::Pass::kForward;
  const SegmentViews no_gradients;
  const ActivationSlot& slot = memory_.activations;
  const BlockCall call{.kernels = *kernels_,
                       .training = training,
                       .batch = lay_out<MicroBatch>(slot.micro_batch, geometry_),
                       .weights = placement_.acquire_weights(block),
                       .gradients = forward ? no_gradients : placement_.gradients(block),
                       .input = slot.boundaries[block],
                       .output = slot.boundaries[block + 1],
                       .saved = slot.saved[block],
                       .scratch = memory_.scratch,
                       .grad = memory_.grad,
                       .loss_sum = memory_.step.loss_sum,
                       .gradient_scale = memory_.step.gradient_scale};
  if (forward) {
    model_.blocks[block]->forward(call);
  } else {
    model_.blocks[block]->backward(call);
    placement_.gradients_ready(block, action.completes_gradients);
  }
  placement_.release_weights(block);
}

void Engine::sum_over_ranks() {
  lane_.all_reduce(memory_.step.summed);
  lane_.join();
}

const StepValues& Engine::download_values() {
  compute_->copy(memory_.step.all, host_values_.bytes());
  compute_->record(*step_done_);
  lane_.communicator().await(*step_done_);
  return *host_values_.bytes().as<StepValues>();
}

}  // namespace trainer
