// Sums a flat gradient buffer over ranks, a chunk at a time, while the backward pass still fills its tail.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "comm/communicator.h"

namespace trainer {

// Orders collectives against a compute stream, in both directions.
class CommunicationLane {
 public:
  CommunicationLane(Device& device, Stream& compute, Communicator& communicator);

  Communicator& communicator() const { return communicator_; }
  // Starts once the compute work queued so far is done.
  void all_reduce(const Tensor& buffer);
  // Compute work queued later waits for the collectives queued so far.
  void join();

 private:
  Stream& compute_;
  Communicator& communicator_;
  std::unique_ptr<Event> produced_;
  std::unique_ptr<Event> reduced_;
  std::unique_ptr<Stream> stream_;
};

// Where chunks of `chunk_bytes` end in a buffer of `count` fp32 elements.
std::vector<int64_t> even_chunk_ends(int64_t count, double chunk_bytes);

class ChunkedReducer {
 public:
  // `chunk_ends` rises to the buffer's size. Without `overlap` the same chunks go, but all in `finish`.
  ChunkedReducer(CommunicationLane& lane, const Tensor& buffer, std::vector<int64_t> chunk_ends,
                 bool overlap);

  // The compute work queued so far leaves the first `count` elements final.
  void ready_up_to(int64_t count);
  // Sends what is left, and makes later compute work wait for all of it.
  void finish();

 private:
  void send_up_to(int64_t count);

  CommunicationLane& lane_;
  Tensor buffer_;
  std::vector<int64_t> chunk_ends_;
  bool overlap_;
  size_t next_chunk_ = 0;
};

}  // namespace trainer
