// Room for the passing segments of two blocks, one at each end, so that one is in use while the other is on
// its way. Its size does not depend on the depth of the model.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

#include "trainer/engine/stage.h"

namespace trainer {

class Window {
 public:
  struct Place {
    size_t segment = 0;
    int64_t offset = 0;
    int64_t size = 0;
  };

  Window(const Stage& stage, const std::function<bool(size_t segment)>& passes)
      : places_(stage.segments_of.size()) {
    int64_t largest = 0;
    int64_t largest_layer = 0;
    for (size_t block = 0; block < places_.size(); ++block) {
      for (const size_t segment : stage.segments_of[block]) {
        if (passes(segment)) places_[block].push_back({segment, need(block), stage.segments[segment].size});
      }
      largest = std::max(largest, need(block));
      if (block > 0 && block + 1 < places_.size()) largest_layer = std::max(largest_layer, need(block));
    }
    size_ = largest + largest_layer;
  }

  // In elements, like the next.
  int64_t size() const { return size_; }
  int64_t need(size_t block) const {
    return places_[block].empty() ? 0 : places_[block].back().offset + places_[block].back().size;
  }
  bool fit_together(size_t block, size_t other) const { return need(block) + need(other) <= size_; }

  int64_t start(size_t block, int side) const { return side == 0 ? 0 : size_ - need(block); }
  std::vector<Place> places(size_t block, int side) const {
    std::vector<Place> places = places_[block];
    for (Place& place : places) place.offset += start(block, side);
    return places;
  }

 private:
  std::vector<std::vector<Place>> places_;
  int64_t size_ = 0;
};

}  // namespace trainer
