#include "comm/chunked_reducer.h"

#include <algorithm>
#include <utility>

namespace trainer {

std::vector<int64_t> even_chunk_ends(int64_t count, double chunk_bytes) {
  constexpr int64_t kAlignedElements = 64;  // Collectives are fastest on aligned addresses.
  auto size = static_cast<int64_t>(std::clamp(chunk_bytes / sizeof(float), 1.0, static_cast<double>(count)));
  if (size > kAlignedElements && size < count) size -= size % kAlignedElements;
  std::vector<int64_t> ends;
  for (int64_t start = 0; start < count; start += size) ends.push_back(std::min(start + size, count));
  return ends;
}

ChunkedReducer::ChunkedReducer(std::vector<int64_t> chunk_ends, bool overlap, Send send)
    : chunk_ends_(std::move(chunk_ends)), overlap_(overlap), send_(std::move(send)) {}

void ChunkedReducer::ready_up_to(int64_t count) {
  if (overlap_) send_up_to(count);
}

void ChunkedReducer::finish() {
  send_up_to(chunk_ends_.back());
  next_chunk_ = 0;
}

void ChunkedReducer::send_up_to(int64_t count) {
  for (; next_chunk_ < chunk_ends_.size() && chunk_ends_[next_chunk_] <= count; ++next_chunk_) {
    const int64_t start = next_chunk_ == 0 ? 0 : chunk_ends_[next_chunk_ - 1];
    send_(start, chunk_ends_[next_chunk_] - start);
  }
}

}  // namespace trainer
