#include "comm/collectives/chunked_reducer.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace trainer {

std::vector<int64_t> even_chunk_ends(int64_t count, double chunk_bytes) {
  if (count == 0) return {};
  constexpr int64_t kAlignedElements = 64;  // Collectives are fastest on aligned addresses.
  auto size = static_cast<int64_t>(std::clamp(chunk_bytes / sizeof(float), 1.0, static_cast<double>(count)));
  if (size > kAlignedElements && size < count) size -= size % kAlignedElements;
  std::vector<int64_t> ends;
  for (int64_t start = 0; start < count; start += size) ends.push_back(std::min(start + size, count));
  return ends;
}

ChunkedReducer::ChunkedReducer(std::span<const int64_t> chunk_ends, std::vector<int64_t> milestones,
                               bool overlap, Send send)
    : overlap_(overlap), send_(std::move(send)) {
  std::ranges::sort(milestones);
  const auto completed_by = [&](int64_t end) { return std::ranges::lower_bound(milestones, end); };
  int64_t start = 0;
  for (const int64_t end : chunk_ends) {
    if (groups_.empty() || completed_by(end) != completed_by(start)) groups_.emplace_back();
    groups_.back().push_back({start, end - start});
    start = end;
  }
}

void ChunkedReducer::ready_up_to(int64_t count) {
  if (overlap_) send_up_to(count);
}

void ChunkedReducer::finish() {
  send_up_to(std::numeric_limits<int64_t>::max());
  next_group_ = 0;
}

void ChunkedReducer::send_up_to(int64_t count) {
  for (; next_group_ < groups_.size(); ++next_group_) {
    const Chunk& last = groups_[next_group_].back();
    if (last.first + last.count > count) return;
    send_(groups_[next_group_]);
  }
}

}  // namespace trainer
