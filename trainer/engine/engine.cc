#include "trainer/engine/engine.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "comm/health/heartbeat.h"

namespace trainer {
namespace {

// `bytes` pass from one block to the next.
Label label_of(const Action& action, size_t block, size_t blocks, int64_t bytes) {
  const bool is_layer = block > 0 && block + 1 < blocks;
  return {.action = action.kind == Action::Kind::kForward ? "forward" : "backward",
          .subject = is_layer     ? "layer"
                     : block == 0 ? "input"
                                  : "head",
          .index = is_layer ? static_cast<int64_t>(block) - 1 : Label::kNone,
          .bytes = bytes,
          .micro_batch = action.micro_batch};
}

}  // namespace

Engine::Engine(Device& device, Device& host, const Communicators& communicators, const Model& model,
               EngineOptions options)
    : device_(device),
      model_(model),
      options_(std::move(options)),
      planned_(plan_engine(device, model, options_).memory.total),
      device_memory_(device.allocate(planned_.device, MemoryKind::kDevice)),
      host_memory_(device.allocate(planned_.host, MemoryKind::kPinnedHost)),
      planner_{{Arena(device_memory_.bytes()), Arena(host_memory_.bytes())}},
      memory_(planner_, device, model, options_),
      placement_(memory_.placement),
      delivered_(memory_.p2p_buffers.size()),
      compute_(device.create_stream(StreamRole::kCompute)),
      kernels_(device.create_kernels(*compute_, memory_.workspace, model.limits)),
      update_kernels_(device.create_update_kernels(*compute_)),
      timer_(device, *compute_),
      graph_cache_(*compute_),
      lanes_(device, *compute_, communicators),
      state_(model.table, memory_, *compute_, *update_kernels_, lanes_[Axis::kWorld]) {
  for (auto& event : delivered_) event = device.create_event();
  placement_.start({device, host, *compute_, *update_kernels_, *kernels_}, lanes_);
}

// The gather that follows the last update may still be writing the weights.
Engine::~Engine() {
  if (std::uncaught_exceptions() > 0) return;
  try {
    placement_.weights_will_change();
    lanes_[Axis::kWorld].wait_for_compute();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): nothing will read those weights.
  }
}

StepResult Engine::train(const Batch& batch, const StepRequest& request) {
  ensure(batch.scored_targets > 0, "a step needs scored targets");
  const auto targets = static_cast<double>(batch.scored_targets);
  const double replicas = options_.local ? options_.mesh.data : 1;  // That each have a norm of their own.
  for (const Axis axis : kAxes) lanes_[axis].take_traffic();
  graph_cache_.take_launches();
  timer_.start();
  run_blocks(batch,
             {.votes = request.votes,
              .update = request.number,
              .gradient_scale = static_cast<float>(request.loss_scale * replicas / targets)},
             /*training=*/true);

  placement_.finish_gradients();
  const UpdateSettings settings =
      update({.number = request.number,
              .learning_rate = request.learning_rate,
              .momentum = request.momentum,
              .loss_scale = request.loss_scale,
              .max_loss = request.max_loss * targets,
              .max_squares = replicas * std::pow(request.max_grad_norm * request.loss_scale, 2)});
  timer_.stop();

  const StepValues& values = download_values();
  StepResult result{
      .applied = settings.allows(values.totals),
      .loss = values.totals.loss / targets,
      .grad_norm = std::sqrt(values.totals.gradient_squares / replicas) / request.loss_scale,
      .learning_rate = own_rate(options_.optimizer.arguments, static_cast<double>(request.number))
                           .value_or(request.learning_rate),
      .votes = values.votes,
      .times = timer_.read(),
      .graph_launches = graph_cache_.take_launches()};
  // The world comes last, since it may be the data lane.
  for (const Axis axis : std::views::reverse(kAxes))
    result.sent_bytes[axis] = lanes_[axis].take_traffic().bytes();
  return result;
}

UpdateSettings Engine::update(const UpdateRequest& request) {
  const InPhase phase(Phase::kOptimizer);
  const Span span(*compute_, "compute", {"optimizer"});
  return placement_.update(request);
}

std::string Engine::first_bad_tensor() {
  const Tensor& squares = placement_.optimizer().tensor_squares();
  std::vector<double> sums(squares.size());
  lanes_[Axis::kWorld].sum_statistics(squares);
  lanes_[Axis::kWorld].wait_for_compute();
  compute_->copy(squares, host_tensor(sums.data(), squares.size()));
  compute_->synchronize();
  const auto bad = std::ranges::find_if_not(sums, [](double sum) { return std::isfinite(sum); });
  return bad == sums.end() ? "" : model_.table.parameters()[bad - sums.begin()].name;
}

double Engine::evaluate(const Batch& batch) {
  run_blocks(batch, {}, /*training=*/false);
  lanes_[Axis::kWorld].sum_statistics(memory_.step.summed);
  return download_values().totals.loss;
}

std::vector<MicroResult> Engine::results(const Batch& batch) const {
  std::vector<MicroResult> all(
      memory_.results.empty() || options_.mesh.tensor_rank() > 0 ? 0 : batch.micro_batches);
  for (int64_t index = 0; index < std::ssize(all); ++index) {
    all[index] = {MicroBatch::at(batch.bytes, index, options_.geometry).payload,
                  memory_.host_results.slice_rows(index, 1), options_.geometry.micro_size,
                  present_->limits.attention.length};
  }
  return all;
}

const Model& Engine::model_for(int64_t length) {
  if (length == 0) return model_;
  ensure(length <= model_.limits.attention.length, "a batch is longer than planned");
  if (!shortened_.contains(length)) shortened_.emplace(length, model_.shortened(length));
  return shortened_.at(length);
}

Tensor Engine::in_use(const Tensor& rows) const {
  return rows.rows > present_->limits.max_rows ? rows.slice_rows(0, present_->limits.max_rows) : rows;
}

void Engine::run_blocks(const Batch& batch, const StepValues& values, bool training) {
  present_ = &model_for(batch.length);
  *memory_.host_step.as<StepValues>() = values;
  compute_->copy(memory_.host_step, memory_.step.all);

  std::vector<Action>& actions = schedules_[{batch.micro_batches, training}];
  if (actions.empty()) {
    actions = schedule_actions(pipeline_shape(options_, batch.micro_batches, training), options_.mesh.stage())
                  .actions;
  }
  placement_.begin(actions, training);
  for (const Action& action : actions) {
    report_progress();
    action.kind == Action::Kind::kExchange ? exchange(action) : run_chunk(batch, action, training);
  }
}

void Engine::exchange(const Action& action) {
  std::vector<Transfer> p2p_calls;
  p2p_calls.reserve(action.transfers.size());
  for (const StageTransfer& transfer : action.transfers) {
    p2p_calls.push_back({transfer.outgoing ? Transfer::Way::kSend : Transfer::Way::kReceive, transfer.peer,
                         in_use(memory_.p2p_buffers.at(transfer.p2p_buffer))});
  }
  lanes_[Axis::kPipeline].exchange(p2p_calls);
  for (const StageTransfer& transfer : action.transfers)
    lanes_[Axis::kPipeline].record(*delivered_[transfer.p2p_buffer]);
}

void Engine::run_chunk(const Batch& batch, const Action& action, bool training) {
  const bool forward = action.kind == Action::Kind::kForward;
  const Activations& slot = memory_.slots.at(action.slot)[action.chunk];
  if (forward)
    compute_->copy(options_.geometry.micro_batch_in(batch.bytes, action.micro_batch), slot.micro_batch);
  if (action.inbox != Action::kNone) {
    wait_for_communication(*compute_, *delivered_[action.inbox]);
    compute_->copy(in_use(memory_.p2p_buffers[action.inbox]),
                   in_use(forward ? slot.boundaries.front() : memory_.grad));
  }

  // The head is timed as the loss, and no event can go inside a graph, so it is a part of its own.
  const auto [first, end] = memory_.stage.chunks[action.chunk];
  const size_t head = std::min(end, model_.blocks.size() - 1);
  if (forward) run_part(batch, action, first, head, training);
  run_part(batch, action, head, end, training);
  if (!forward) run_part(batch, action, first, head, training);

  if (action.outbox != Action::kNone) {
    wait_for_communication(*compute_, *delivered_.at(action.outbox));
    compute_->copy(in_use(forward ? slot.boundaries.back() : memory_.grad),
                   in_use(memory_.p2p_buffers[action.outbox]));
  } else if (forward && !memory_.results.empty()) {
    compute_->copy(memory_.results, memory_.host_results.slice_rows(action.micro_batch, 1));
  }
}

void Engine::run_part(const Batch& batch, const Action& action, size_t first, size_t end, bool training) {
  if (first == end) return;
  const bool forward = action.kind == Action::Kind::kForward;
  const bool is_head = end == model_.blocks.size();
  const InPhase phase(is_head ? Phase::kLoss : forward ? Phase::kForward : Phase::kBackward);
  const auto work = [&] {
    for (size_t done = 0; done < end - first; ++done)
      run_block(forward ? first + done : end - 1 - done, action, training);
  };
  // A graph can record neither the second stream of a tensor group nor the profiler's events.
  if (options_.replay && options_.mesh.tensor == 1 && !Profiler::is_running() &&
      placement_.is_capturable(action)) {
    graph_cache_.run(action, is_head, training, batch.length, work);
  } else {
    work();
  }
}

void Engine::run_block(size_t block, const Action& action, bool training) {
  const bool forward = action.kind == Action::Kind::kForward;
  const SegmentViews no_gradients;
  const Activations& slot = memory_.slots[action.slot][action.chunk];
  const size_t index = block - memory_.stage.chunks[action.chunk].first;
  const BlockCall call{
      .kernels = *kernels_,
      .training = training,
      .batch = lay_out<MicroBatch>(slot.micro_batch, options_.geometry),
      .weights = placement_.acquire_weights(block),
      .gradients = forward ? no_gradients : placement_.gradients(block),
      .input = in_use(slot.boundaries[index]),
      .output = in_use(slot.boundaries[index + 1]),
      .saved = slot.saved[index],
      .scratch = memory_.scratch,
      .grad = in_use(memory_.grad),
      .loss_sum = options_.mesh.tensor_rank() == 0 ? memory_.step.loss_sum : memory_.step.repeated_loss,
      .gradient_scale = memory_.step.gradient_scale,
      .update = memory_.step.update,
      .results = memory_.results,
      .group = {lanes_[Axis::kTensor], memory_.all_rows[0], memory_.all_rows[1]}};
  {
    const Span span(*compute_, "compute", label_of(action, block, model_.blocks.size(), call.grad.bytes()));
    forward ? present_->blocks[block]->forward(call) : present_->blocks[block]->backward(call);
  }
  if (!forward) placement_.gradients_ready(block, action.completes_gradients);
}

const StepValues& Engine::download_values() {
  compute_->copy(memory_.step.all, memory_.host_step);
  lanes_[Axis::kWorld].wait_for_compute();
  return *memory_.host_step.as<StepValues>();
}

}  // namespace trainer
