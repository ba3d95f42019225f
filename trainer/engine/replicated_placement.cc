// Plain data parallelism: every rank holds everything, and the gradients are all-reduced once a step.
#include <algorithm>
#include <ranges>

#include "trainer/engine/flat_layout.h"
#include "trainer/engine/placement.h"

namespace trainer {
namespace {

std::vector<int64_t> chunk_ends(const FlatLayout& layout, double chunk_bytes) {
  if (chunk_bytes > 0) return even_chunk_ends(layout.size(), chunk_bytes);
  std::vector<int64_t> ends;
  for (const Piece& next : layout.pieces() | std::views::drop(1)) ends.push_back(next.offset);
  ends.push_back(layout.size());
  return ends;
}

class ReplicatedPlacement final : public Placement {
 public:
  ReplicatedPlacement(Arena& arena, const Model& model, const PlacementOptions& options)
      : reduction_(options.reduction),
        layout_(model),
        flat_weights_(arena.take(model.limits.precision, layout_.size())),
        flat_gradients_(arena.take(DType::kF32, layout_.size())),
        optimizer_(arena, options.optimizer, layout_.pieces(), flat_weights_, flat_gradients_),
        weights_(layout_.segments_of(flat_weights_)),
        gradients_(layout_.segments_of(flat_gradients_)) {}

  StateBytes bytes() const override {
    return {flat_weights_.bytes(), flat_gradients_.bytes(), optimizer_.bytes()};
  }
  Optimizer& optimizer() override { return optimizer_; }

  void start(Stream& compute, CommunicationLane& lane) override {
    compute_ = &compute;
    if (lane.communicator().size() == 1) reduction_.overlap = false;
    reducer_ = std::make_unique<ChunkedReducer>(
        lane, flat_gradients_, chunk_ends(layout_, reduction_.chunk_bytes), reduction_.overlap);
    const int64_t size = layout_.size();
    const int64_t share = round_up(ceil_div(size, lane.communicator().size()), Arena::kAlignment);
    const int64_t first = std::min(share * lane.communicator().rank(), size);
    share_ = flat_gradients_.slice(first, std::min(share, size - first));
    optimizer_.reset(compute);
  }

  void begin(const std::vector<Action>& actions) override {
    if (std::ranges::any_of(actions, &Action::completes_gradients)) compute_->zero(flat_gradients_);
  }

  bool is_passive(const Action& action) const override {
    return !action.completes_gradients || !reduction_.overlap;
  }
  const SegmentViews& acquire_weights(size_t /*block*/) override { return weights_; }
  void release_weights(size_t /*block*/) override {}
  const SegmentViews& gradients(size_t /*block*/) override { return gradients_; }

  void gradients_ready(size_t block, bool complete) override {
    if (complete) reducer_->ready_up_to(layout_.complete_after(block));
  }

  Tensor finish_gradients() override {
    reducer_->finish();
    return share_;
  }

  void weights_changed() override {}

 private:
  ReductionOptions reduction_;
  FlatLayout layout_;
  Tensor flat_weights_;
  Tensor flat_gradients_;
  Optimizer optimizer_;
  SegmentViews weights_;
  SegmentViews gradients_;
  Stream* compute_ = nullptr;
  std::unique_ptr<ChunkedReducer> reducer_;
  Tensor share_;
};

}  // namespace

std::unique_ptr<Placement> make_placement(Arena& arena, const Model& model, const PlacementOptions& options) {
  return std::make_unique<ReplicatedPlacement>(arena, model, options);
}

}  // namespace trainer
