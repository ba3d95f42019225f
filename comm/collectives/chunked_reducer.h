// Sends a flat gradient buffer off a few chunks at a time, while the backward pass still fills its tail.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace trainer {

// Where chunks of `chunk_bytes` end in a buffer of `count` fp32 elements.
std::vector<int64_t> even_chunk_ends(int64_t count, double chunk_bytes);

class ChunkedReducer {
 public:
  struct Chunk {
    int64_t first = 0;
    int64_t count = 0;
  };

  using Send = std::function<void(std::span<const Chunk> group)>;

  // `chunk_ends` rises to the buffer's size. `milestones` holds the counts that `ready_up_to` may be given,
  // and the chunks that one milestone completes are sent as one group. Without `overlap` the same groups are
  // sent, so that the sums keep their order, but only in `finish`.
  ChunkedReducer(std::span<const int64_t> chunk_ends, std::vector<int64_t> milestones, bool overlap,
                 Send send);

  // The compute work queued so far leaves the first `count` elements final.
  void ready_up_to(int64_t count);
  // Sends what is left.
  void finish();

 private:
  void send_up_to(int64_t count);

  std::vector<std::vector<Chunk>> groups_;
  bool overlap_;
  Send send_;
  size_t next_group_ = 0;
};

}  // namespace trainer
