// Where a stage's segments lie in a flat buffer that holds each either whole, or only this rank's shards of
// it.
#pragma once

#include <cstdint>
#include <vector>

#include "trainer/engine/stage.h"

namespace trainer {

// Segments lie in reverse order of first use, so the backward pass completes them from offset 0 upwards.
class FlatLayout {
 public:
  enum class Sharded : uint8_t { kNone, kAllButSmall, kAll };

  // The stage must outlive the layout.
  FlatLayout(const Stage& stage, Sharded sharded);

  int64_t size() const { return size_; }
  bool is_whole(size_t segment) const {
    return sharded_ == Sharded::kNone ||
           (sharded_ == Sharded::kAllButSmall && stage_.segments[segment].small);
  }
  int64_t offset(size_t segment) const { return offsets_[segment]; }
  // Views of the segments that are whole.
  SegmentViews views(const Tensor& flat) const;

  int64_t shard_offset(size_t segment, const Bucket& bucket) const;
  Tensor shard(const Tensor& flat, size_t segment, const Bucket& bucket) const {
    return flat.slice(shard_offset(segment, bucket), bucket.size / stage_.shards);
  }

  // How many leading elements are complete once the backward pass has left `block`.
  int64_t complete_after(size_t block) const { return complete_after_.at(block); }
  const std::vector<int64_t>& complete_after_each_block() const { return complete_after_; }

 private:
  const Stage& stage_;
  Sharded sharded_;
  std::vector<int64_t> offsets_;
  int64_t size_ = 0;
  std::vector<int64_t> complete_after_;
};

}  // namespace trainer
