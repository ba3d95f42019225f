#include "trainer/engine/weights.h"

#include <algorithm>
#include <utility>

#include "core/profile/phase_timer.h"

namespace trainer {
namespace {

Label label_of(size_t segment) {
  return {.subject = "weights of segment", .index = static_cast<int64_t>(segment)};
}

}  // namespace

int Weights::ResidentBlocks::admit(const Window& window, size_t block, const Gather& gather) {
  if (blocks_[current_] == block) return current_;
  if (blocks_[current_] && !window.fit_together(block, *blocks_[current_])) blocks_[current_].reset();
  prefetch(window, block, gather);
  return current_ = 1 - current_;
}

void Weights::ResidentBlocks::prefetch(const Window& window, size_t block, const Gather& gather) {
  if (blocks_[1 - current_] == block ||
      (blocks_[current_] && !window.fit_together(block, *blocks_[current_])))
    return;
  blocks_[1 - current_] = block;
  gather(block, 1 - current_);
}

Weights::Weights(MemoryPlanner& planner, const Stage& stage, DType precision, const EngineOptions& options)
    : stage_(stage),
      overlap_(options.reduction.overlap),
      has_other_lanes_(options.mesh.data < options.mesh.ranks()),
      layout_(stage, options.zero_stage == 3 && stage.shards > 1 ? FlatLayout::Sharded::kAllButSmall
                                                                 : FlatLayout::Sharded::kNone),
      window_(stage, [&](size_t segment) { return !layout_.is_whole(segment); }),
      flat_(planner.take("weights", precision, layout_.size())),
      in_flight_(planner.take("gathered weights", precision, window_.size())),
      views_(layout_.views(flat_)) {}

std::optional<size_t> Weights::next_use(const std::vector<size_t>& uses, size_t position) const {
  const auto next =
      std::find_if(uses.begin() + static_cast<ptrdiff_t>(position), uses.end(),
                   [&](size_t block) { return block != uses[position] && window_.need(block) > 0; });
  return overlap_ && next != uses.end() ? std::optional(*next) : std::nullopt;
}

void Weights::plan_traffic(const std::vector<size_t>& uses, Traffic& traffic) const {
  if (stage_.shards == 1) return;
  const auto count = [&](int64_t elements) { traffic.scatter_or_gather(elements * size_of(flat_.dtype)); };
  for (const size_t segment : stage_.use_order) {
    if (layout_.is_whole(segment)) count(stage_.segments[segment].size);
  }
  ResidentBlocks resident;
  const ResidentBlocks::Gather gather = [&](size_t block, int /*side*/) { count(window_.need(block)); };
  for (size_t position = 0; position < uses.size(); ++position) {
    if (window_.need(uses[position]) == 0) continue;
    resident.admit(window_, uses[position], gather);
    if (const auto next = next_use(uses, position)) resident.prefetch(window_, *next, gather);
  }
}

void Weights::start(Device& device, Stream& compute, Lane& lane) {
  compute_ = &compute;
  lane_ = &lane;
  compute.zero(flat_);
  if (stage_.shards == 1) return;
  for (auto& event : arrived_) event = device.create_event();
  std::vector<bool> seen(stage_.segments.size());
  for (size_t block = 0; block < stage_.segments_of.size(); ++block) {
    std::vector<size_t> segments;
    for (const size_t segment : stage_.segments_of[block]) {
      if (layout_.is_whole(segment) && !seen[segment]) segments.push_back(segment);
      seen[segment] = true;
    }
    if (!segments.empty()) refreshes_.push_back({block, std::move(segments), device.create_event()});
  }
  refreshes_started_ = refreshes_awaited_ = refreshes_.size();
}

void Weights::begin(std::vector<size_t> uses) {
  uses_ = std::move(uses);
  position_ = 0;
}

bool Weights::is_capturable() const { return refreshes_awaited_ == refreshes_.size() && window_.size() == 0; }

const SegmentViews& Weights::acquire(size_t block) {
  await_refreshes_for(block);
  if (window_.size() == 0) return views_;
  const size_t position = position_++;
  ensure(uses_.at(position) == block, "a block was acquired out of turn");
  if (window_.need(block) == 0) return views_;

  const ResidentBlocks::Gather start_gather = [this](size_t wanted, int side) { gather(wanted, side); };
  const int side = resident_.admit(window_, block, start_gather);
  if (const auto next = next_use(uses_, position)) resident_.prefetch(window_, *next, start_gather);
  wait_for_communication(*compute_, *arrived_[side]);
  for (const Window::Place& place : window_.places(block, side)) {
    views_.segments[place.segment] = in_flight_.slice(place.offset, place.size);
  }
  return views_;
}

// It follows the compute work so far, and so the last use of what it overwrites.
void Weights::gather(size_t block, int side) {
  const std::vector<Window::Place> places = window_.places(block, side);
  std::vector<Tensor> buckets;
  std::vector<Tensor> shards;
  for (const Window::Place& place : places) {
    for (const Bucket& bucket : stage_.segments[place.segment].buckets) {
      buckets.push_back(in_flight_.slice(place.offset + bucket.offset, bucket.size));
      shards.push_back(layout_.shard(flat_, place.segment, bucket));
    }
  }
  lane_->all_gather(buckets, shards, label_of(places.front().segment));
  lane_->record(*arrived_[side]);
}

// Refreshes that have not started are dropped, since `changed` gathers everything again.
void Weights::will_change() {
  if (refreshes_awaited_ < refreshes_started_) lane_->join();
  refreshes_started_ = refreshes_awaited_ = refreshes_.size();
}

// An operation on another lane waits until the gather issued last has started, and so for all gathers before
// that one. Where there are such operations, the gathers therefore stay only one block ahead of compute.
void Weights::changed() {
  if (stage_.shards == 1) return;
  resident_ = {};
  for (Refresh& refresh : refreshes_) {
    std::vector<Tensor> buckets;
    for (const size_t segment : refresh.segments) {
      for (const Bucket& bucket : stage_.segments[segment].buckets)
        buckets.push_back(views_.segments[segment].slice(bucket.offset, bucket.size));
    }
    refresh.start = lane_->defer_all_gather(std::move(buckets), label_of(refresh.segments.front()));
  }
  refreshes_started_ = refreshes_awaited_ = 0;
  start_refreshes(overlap_ && has_other_lanes_ ? 1 : refreshes_.size());
  if (!overlap_) will_change();
}

void Weights::start_refreshes(size_t count) {
  for (; refreshes_started_ < std::min(count, refreshes_.size()); ++refreshes_started_) {
    refreshes_[refreshes_started_].start();
    lane_->record(*refreshes_[refreshes_started_].done);
  }
}

void Weights::await_refreshes_for(size_t block) {
  for (; refreshes_awaited_ < refreshes_.size() && refreshes_[refreshes_awaited_].block <= block;
       ++refreshes_awaited_) {
    start_refreshes(refreshes_awaited_ + 2);
    wait_for_communication(*compute_, *refreshes_[refreshes_awaited_].done);
  }
}

}  // namespace trainer
