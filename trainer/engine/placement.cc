#include "trainer/engine/placement.h"

#include <algorithm>
#include <ranges>

namespace trainer {
namespace {

std::vector<int64_t> chunk_ends(const FlatLayout& layout, double chunk_bytes) {
  if (chunk_bytes > 0) return even_chunk_ends(layout.size(), chunk_bytes);
  std::vector<int64_t> ends;
  for (const Piece& next : layout.pieces() | std::views::drop(1)) ends.push_back(next.offset);
  ends.push_back(layout.size());
  return ends;
}

}  // namespace

ReplicatedPlacement::ReplicatedPlacement(const FlatLayout& layout, const Tensor& weights,
                                         const Tensor& gradients, Stream& compute, CommunicationLane& lane,
                                         const ReductionOptions& options)
    : layout_(layout),
      compute_(compute),
      communicator_(lane.communicator()),
      flat_gradients_(gradients),
      weights_(layout.segments_of(weights)),
      gradients_(layout.segments_of(gradients)),
      reducer_(lane, gradients, chunk_ends(layout, options.chunk_bytes), options.overlap) {}

void ReplicatedPlacement::gradients_ready(size_t block, bool complete) {
  if (complete) reducer_.ready_up_to(layout_.complete_after(block));
}

Tensor ReplicatedPlacement::finish_gradients() {
  reducer_.finish();
  const int64_t size = flat_gradients_.size();
  const int64_t share = round_up(ceil_div(size, communicator_.size()), Arena::kAlignment);
  const int64_t first = std::min(share * communicator_.rank(), size);
  return flat_gradients_.slice(first, std::min(share, size - first));
}

}  // namespace trainer
