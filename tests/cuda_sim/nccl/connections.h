// NCCL connects at the first use of an algorithm or a peer. That takes GPU memory, and the call stays in
// progress until the peers have made theirs.
#pragma once

#include <nccl.h>

#include <chrono>
#include <functional>
#include <set>
#include <utility>
#include <vector>

#include "comm/collectives/communicator.h"
#include "tests/cuda_sim/nccl/group.h"

namespace trainer::cuda_sim {

// The connections of one communicator.
class Connections {
 public:
  static constexpr int64_t kBytesEach = 128 * kMebibyte;

  // Each `need_` function begins to connect, unless that has been done. Small and large collectives use
  // different algorithms.
  ncclResult_t need_collective(const Group& group, CollectiveKind kind, int64_t bytes);
  ncclResult_t need_transfer(const Group& group, const Transfer& transfer);

  bool is_waiting() const { return !awaited_.empty(); }
  // Returns ncclInProgress while a peer has yet to connect.
  ncclResult_t poll(const Group& group);
  int64_t bytes() const { return bytes_; }

 private:
  struct Awaited {
    int rank = 0;
    std::function<bool(const Seat&)> has_connected;
  };

  ncclResult_t take_memory(const Group& group);

  std::set<std::pair<CollectiveKind, bool>> algorithms_;
  std::vector<Awaited> awaited_;
  std::chrono::steady_clock::time_point since_;
  int64_t bytes_ = 0;
};

}  // namespace trainer::cuda_sim
