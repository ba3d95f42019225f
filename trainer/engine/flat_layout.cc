#include "trainer/engine/flat_layout.h"

#include <algorithm>

namespace trainer {

FlatLayout::FlatLayout(const Model& model)
    : segment_sizes_(model.table.segment_sizes()), segment_offsets_(segment_sizes_.size()) {
  for (size_t segment = segment_sizes_.size(); segment-- > 0;) {
    segment_offsets_[segment] = size_;
    size_ += segment_sizes_[segment];
  }
  for (const Parameter& parameter : model.table.parameters()) {
    pieces_.push_back({.parameter = pieces_.size(),
                       .offset = segment_offsets_[parameter.storage.segment] + parameter.storage.offset,
                       .count = parameter.size(),
                       .decay = parameter.decay});
  }
  std::ranges::sort(pieces_, {}, &Piece::offset);

  // A segment that an earlier block uses too, such as a tied embedding, is not complete yet.
  int64_t complete = size_;
  for (const auto& block : model.blocks) {
    complete_after_.push_back(complete);
    for (const size_t segment : block->needs().segments)
      complete = std::min(complete, segment_offsets_[segment]);
  }
}

SegmentViews FlatLayout::segments_of(const Tensor& flat) const {
  SegmentViews views;
  for (size_t segment = 0; segment < segment_sizes_.size(); ++segment) {
    views.segments.push_back(flat.slice(segment_offsets_[segment], segment_sizes_[segment]));
  }
  return views;
}

}  // namespace trainer
