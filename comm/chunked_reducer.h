// Sends a flat gradient buffer off a chunk at a time, while the backward pass still fills its tail.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace trainer {

// Where chunks of `chunk_bytes` end in a buffer of `count` fp32 elements.
std::vector<int64_t> even_chunk_ends(int64_t count, double chunk_bytes);

class ChunkedReducer {
 public:
  using Send = std::function<void(int64_t first, int64_t count)>;

  // `chunk_ends` rises to the buffer's size. Without `overlap` the same chunks go, but all in `finish`.
  ChunkedReducer(std::vector<int64_t> chunk_ends, bool overlap, Send send);

  // The compute work queued so far leaves the first `count` elements final.
  void ready_up_to(int64_t count);
  // Sends what is left.
  void finish();

 private:
  void send_up_to(int64_t count);

  std::vector<int64_t> chunk_ends_;
  bool overlap_;
  Send send_;
  size_t next_chunk_ = 0;
};

}  // namespace trainer
