#include "trainer/engine/placement.h"

#include "trainer/engine/pieces.h"

namespace trainer {

Placement::Placement(MemoryPlanner& planner, const Model& model, const Stage& stage, const StepTensors& step,
                     const EngineOptions& options)
    : model_(model),
      stage_(stage),
      step_(step),
      options_(options),
      weights_(planner, stage, model.limits.precision, options),
      gradients_(planner, model, stage, options),
      pieces_(pieces_of(model.table, stage, weights_.layout(), gradients_.layout(), options)),
      optimizer_(planner, options.optimizer, logical_tensors(model.table, stage, options), pieces_,
                 {weights_.flat(), gradients_.summed(), step.totals,
                  options.local ? step.own_squares : step.gradient_squares}) {
  planner.charge("optimizer");
}

std::vector<size_t> Placement::blocks_of(const std::vector<Action>& actions, bool only_backward) const {
  std::vector<size_t> blocks;
  for (const Action& action : actions) {
    const bool backward = action.kind == Action::Kind::kBackward;
    if (action.kind == Action::Kind::kExchange || (only_backward && !backward)) continue;
    const auto [first, end] = stage_.chunks[action.chunk];
    for (size_t done = 0; done < end - first; ++done)
      blocks.push_back(backward ? end - 1 - done : first + done);
  }
  return blocks;
}

std::vector<Placement::Shared> Placement::shared_along(Axis axis) const {
  std::vector<Shared> shared;
  if (options_.mesh.size(axis) == 1) return shared;
  if (axis == Axis::kTied) {
    // By bucket, since the two stages cut their pieces in different places.
    for (const size_t segment : stage_.use_order) {
      for (const Bucket& bucket : stage_.segments[segment].buckets) {
        if (stage_.segments[segment].tied)
          shared.push_back({gradients_.layout().shard(gradients_.summed(), segment, bucket), true});
      }
    }
    return shared;
  }
  for (const Piece& piece : pieces_) {
    const Parameter& parameter = model_.table.parameters()[piece.tensor];
    if (is_copied_along(axis, parameter, stage_, options_)) {
      shared.push_back(
          {gradients_.summed().slice(piece.gradient, piece.region.count), parameter.partial_gradient});
    }
  }
  return shared;
}

void Placement::plan_traffic(const std::vector<Action>& actions, ByAxis<Traffic>& traffic) const {
  const bool averages = options_.local_sync_every > 0;
  weights_.plan_traffic(blocks_of(actions, /*only_backward=*/false), traffic[Axis::kData]);
  gradients_.plan_traffic(blocks_of(actions, /*only_backward=*/true), traffic[Axis::kData]);
  for (const Axis axis : {Axis::kTied, Axis::kTensor}) {
    for (const Shared& shared : shared_along(axis))
      traffic[axis].all_reduce((averages ? 2 : 1) * shared.values.bytes());
  }
  if (averages) traffic[Axis::kData].all_reduce(gradients_.summed().bytes());
  const int64_t orthogonalized = optimizer_.orthogonalized_elements() * size_of(model_.limits.precision);
  traffic[Axis::kTensor].all_reduce(orthogonalized);
  if (stage_.shards > 1) traffic[Axis::kData].all_reduce(orthogonalized);
}

void Placement::start(const UpdateContext& context, Lanes& lanes) {
  lanes_ = &lanes;
  context_.emplace(context);
  context_->sum_over_model = [this, &lanes](const Tensor& values) {
    if (options_.local) lanes[Axis::kTensor].sum_statistics(values);
    lanes[options_.local ? Axis::kPipeline : Axis::kWorld].sum_statistics(values);
  };
  context_->sum_over_pieces = [this, &lanes](const Tensor& values) {
    for (const Axis axis : {Axis::kTensor, Axis::kData}) {
      if (axis == Axis::kData && stage_.shards == 1) continue;
      lanes[axis].all_reduce(values);
      lanes[axis].join();
    }
  };
  context_->wait = [&lanes] { lanes[Axis::kWorld].wait_for_compute(); };
  weights_.start(context.device, context.stream, lanes[Axis::kData]);
  gradients_.start(context.device, context.stream, context.kernels, lanes[Axis::kData]);
  optimizer_.start(*context_);
}

void Placement::begin(const std::vector<Action>& actions, bool training) {
  if (training && shows_average_) publish_weights();
  if (training) gradients_.clear();
  if (!training && options_.local) show_average();
  weights_.begin(blocks_of(actions, /*only_backward=*/false));
}

bool Placement::is_capturable(const Action& action) const {
  return weights_.is_capturable() &&
         (action.kind == Action::Kind::kForward || gradients_.is_capturable(action.completes_gradients));
}

void Placement::finish_gradients() {
  gradients_.finish();
  reconcile(/*has_terms=*/true);
}

void Placement::reconcile(bool has_terms) {
  for (const Axis axis : {Axis::kTied, Axis::kTensor}) {
    Lane& lane = (*lanes_)[axis];
    std::vector<Tensor> buffers;
    for (const auto& [values, is_term] : shared_along(axis)) {
      if (lane.rank() > 0 && !(has_terms && is_term)) context_->stream.zero(values);
      buffers.push_back(values);
    }
    if (buffers.empty()) continue;
    lane.all_reduce(buffers, {.subject = "shared gradients"});
    lane.join();
  }
}

UpdateSettings Placement::update(const UpdateRequest& request) {
  optimizer_.sum_squares(step_.gradient_squares);
  if (options_.local) {
    context_->stream.copy(step_.gradient_squares, step_.own_squares);
    context_->sum_over_model(step_.own_squares);
  }
  (*lanes_)[Axis::kWorld].sum_statistics(step_.summed);
  const UpdateSettings settings = optimizer_.update(request);
  if (options_.local_sync_every > 0 && request.number % options_.local_sync_every == 0) {
    sum_master_weights(settings);
    optimizer_.run(AdoptRule<true>{}, settings);
  }
  weights_.changed();
  return settings;
}

void Placement::publish_weights() {
  weights_.will_change();
  optimizer_.publish_weights();
  weights_.changed();
  shows_average_ = false;
}

const Tensor& Placement::show_average() {
  if (!shows_average_) {
    sum_master_weights({});
    optimizer_.run(AdoptRule<false>{});
    shows_average_ = true;
  }
  return gradients_.summed();
}

void Placement::sum_master_weights(const std::optional<UpdateSettings>& settings) {
  Lane& lane = (*lanes_)[Axis::kData];
  optimizer_.run(OfferRule{.share = 1.0F / static_cast<float>(lane.size())}, settings);
  lane.all_reduce(gradients_.summed(), {.subject = "master weights"});
  lane.join();
  reconcile(/*has_terms=*/false);
}

}  // namespace trainer
