#include "trainer/engine/weights.h"

#include <algorithm>
#include <utility>

#include "core/profile/phase_timer.h"

namespace trainer {

int Weights::Tenants::admit(const Window& window, size_t block, const Gather& gather) {
  if (blocks_[current_] == block) return current_;
  if (blocks_[current_] && !window.fit_together(block, *blocks_[current_])) blocks_[current_].reset();
  prefetch(window, block, gather);
  return current_ = 1 - current_;
}

void Weights::Tenants::prefetch(const Window& window, size_t block, const Gather& gather) {
  if (blocks_[1 - current_] == block ||
      (blocks_[current_] && !window.fit_together(block, *blocks_[current_])))
    return;
  blocks_[1 - current_] = block;
  gather(block, 1 - current_);
}

Weights::Weights(Ledger& ledger, const Stage& stage, DType precision, const EngineOptions& options)
    : stage_(stage),
      overlap_(options.reduction.overlap),
      layout_(stage, options.zero_stage == 3 && stage.shards > 1 ? FlatLayout::Sharded::kAllButSmall
                                                                 : FlatLayout::Sharded::kNone),
      window_(stage, [&](size_t segment) { return !layout_.is_whole(segment); }),
      flat_(ledger.take("weights", precision, layout_.size())),
      passing_(ledger.take("gathered weights", precision, window_.size())),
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
  Tenants tenants;
  const Tenants::Gather gather = [&](size_t block, int /*side*/) { count(window_.need(block)); };
  for (size_t position = 0; position < uses.size(); ++position) {
    if (window_.need(uses[position]) == 0) continue;
    tenants.admit(window_, uses[position], gather);
    if (const auto next = next_use(uses, position)) tenants.prefetch(window_, *next, gather);
  }
}

void Weights::start(Device& device, Stream& compute, Lane& lane) {
  compute_ = &compute;
  lane_ = &lane;
  compute.zero(flat_);
  if (stage_.shards == 1) return;
  for (auto& event : arrived_) event = device.create_event();
  gathered_.resize(stage_.segments.size());
  for (const size_t segment : stage_.use_order) gathered_[segment] = device.create_event();
}

void Weights::begin(std::vector<size_t> uses) {
  uses_ = std::move(uses);
  position_ = 0;
}

bool Weights::is_passive() const { return in_flight_.empty() && window_.size() == 0; }

const SegmentViews& Weights::acquire(size_t block) {
  for (const size_t segment : stage_.segments_of[block]) {
    if (std::erase(in_flight_, segment) > 0) wait_for_communication(*compute_, *gathered_[segment]);
  }
  if (window_.size() == 0) return views_;
  const size_t position = position_++;
  ensure(uses_.at(position) == block, "a block was acquired out of turn");
  if (window_.need(block) == 0) return views_;

  const Tenants::Gather start_gather = [this](size_t wanted, int side) { gather(wanted, side); };
  const int side = tenants_.admit(window_, block, start_gather);
  if (const auto next = next_use(uses_, position)) tenants_.prefetch(window_, *next, start_gather);
  wait_for_communication(*compute_, *arrived_[side]);
  for (const Window::Place& place : window_.places(block, side)) {
    views_.segments[place.segment] = passing_.slice(place.offset, place.size);
  }
  return views_;
}

// It follows the compute work so far, and so the last use of what it overwrites.
void Weights::gather(size_t block, int side) {
  for (const Window::Place& place : window_.places(block, side)) {
    for (const Bucket& bucket : stage_.segments[place.segment].buckets) {
      lane_->all_gather(passing_.slice(place.offset + bucket.offset, bucket.size),
                        layout_.shard(flat_, place.segment, bucket),
                        {.subject = "weights of segment", .index = static_cast<int64_t>(place.segment)});
    }
  }
  lane_->record(*arrived_[side]);
}

void Weights::will_change() {
  if (!in_flight_.empty()) lane_->join();
  in_flight_.clear();
}

void Weights::changed() {
  if (stage_.shards == 1) return;
  tenants_ = {};
  for (const size_t segment : stage_.use_order) {
    if (!layout_.is_whole(segment)) continue;
    for (const Bucket& bucket : stage_.segments[segment].buckets) {
      lane_->all_gather(views_.segments[segment].slice(bucket.offset, bucket.size), {},
                        {.subject = "weights of segment", .index = static_cast<int64_t>(segment)});
    }
    lane_->record(*gathered_[segment]);
    in_flight_.push_back(segment);
  }
  if (!overlap_) will_change();
}

}  // namespace trainer
