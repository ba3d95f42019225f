#include "comm/chunked_reducer.h"

#include <algorithm>
#include <utility>

namespace trainer {

CommunicationLane::CommunicationLane(Device& device, Stream& compute, Communicator& communicator)
    : compute_(compute),
      communicator_(communicator),
      produced_(device.create_event()),
      reduced_(device.create_event()),
      stream_(device.create_stream(StreamRole::kCommunication)) {}

void CommunicationLane::all_reduce(const Tensor& buffer) {
  if (communicator_.size() == 1) return;
  compute_.record(*produced_);
  stream_->wait(*produced_);
  communicator_.all_reduce(buffer, *stream_);
}

void CommunicationLane::join() {
  if (communicator_.size() == 1) return;
  stream_->record(*reduced_);
  compute_.wait(*reduced_);
}

std::vector<int64_t> even_chunk_ends(int64_t count, double chunk_bytes) {
  constexpr int64_t kAlignedElements = 64;  // Collectives are fastest on aligned addresses.
  auto size = static_cast<int64_t>(std::clamp(chunk_bytes / sizeof(float), 1.0, static_cast<double>(count)));
  if (size > kAlignedElements && size < count) size -= size % kAlignedElements;
  std::vector<int64_t> ends;
  for (int64_t start = 0; start < count; start += size) ends.push_back(std::min(start + size, count));
  return ends;
}

ChunkedReducer::ChunkedReducer(CommunicationLane& lane, const Tensor& buffer, std::vector<int64_t> chunk_ends,
                               bool overlap)
    : lane_(lane), buffer_(buffer), chunk_ends_(std::move(chunk_ends)), overlap_(overlap) {
  ensure(!chunk_ends_.empty() && chunk_ends_.back() == buffer.size(), "chunks must cover the buffer");
}

void ChunkedReducer::ready_up_to(int64_t count) {
  if (overlap_) send_up_to(count);
}

void ChunkedReducer::finish() {
  send_up_to(buffer_.size());
  next_chunk_ = 0;
  lane_.join();
}

void ChunkedReducer::send_up_to(int64_t count) {
  for (; next_chunk_ < chunk_ends_.size() && chunk_ends_[next_chunk_] <= count; ++next_chunk_) {
    const int64_t start = next_chunk_ == 0 ? 0 : chunk_ends_[next_chunk_ - 1];
    lane_.all_reduce(buffer_.slice(start, chunk_ends_[next_chunk_] - start));
  }
}

}  // namespace trainer
