#include "trainer/engine/flat_layout.h"

#include <algorithm>
#include <ranges>

namespace trainer {

FlatLayout::FlatLayout(const Stage& stage, Sharded sharded)
    : stage_(stage), sharded_(sharded), offsets_(stage.segments.size()) {
  for (const size_t segment : std::views::reverse(stage.use_order)) {
    offsets_[segment] = size_;
    size_ += stage.segments[segment].size / (is_whole(segment) ? 1 : stage.shards);
  }
  // A segment that an earlier block uses too, such as a tied embedding, is not complete yet.
  int64_t complete = size_;
  for (const std::vector<size_t>& segments : stage.segments_of) {
    complete_after_.push_back(complete);
    for (const size_t segment : segments) complete = std::min(complete, offsets_[segment]);
  }
}

SegmentViews FlatLayout::views(const Tensor& flat) const {
  SegmentViews views{std::vector<Tensor>(offsets_.size())};
  for (const size_t segment : stage_.use_order) {
    if (is_whole(segment))
      views.segments[segment] = flat.slice(offsets_[segment], stage_.segments[segment].size);
  }
  return views;
}

int64_t FlatLayout::shard_offset(size_t segment, const Bucket& bucket) const {
  return offsets_[segment] + (is_whole(segment) ? bucket.offset + bucket.size / stage_.shards * stage_.shard
                                                : bucket.offset / stage_.shards);
}

}  // namespace trainer
