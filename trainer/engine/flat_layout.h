// Where each segment and each logical tensor lies in the flat buffers.
#pragma once

#include <cstdint>
#include <vector>

#include "optim/optimizer.h"
#include "trainer/model/block.h"

namespace trainer {

// Segments lie in reverse order of first use, so the backward pass completes them from offset 0 upwards.
class FlatLayout {
 public:
  explicit FlatLayout(const Model& model);

  int64_t size() const { return size_; }
  SegmentViews segments_of(const Tensor& flat) const;

  // One per logical tensor, by rising offset.
  const std::vector<Piece>& pieces() const { return pieces_; }
  // How many leading gradients are complete once the backward pass has left `block`.
  int64_t complete_after(size_t block) const { return complete_after_.at(block); }

 private:
  std::vector<int64_t> segment_sizes_;
  std::vector<int64_t> segment_offsets_;
  int64_t size_ = 0;
  std::vector<Piece> pieces_;
  std::vector<int64_t> complete_after_;
};

}  // namespace trainer
