#include "tests/cuda_sim/nccl/connections.h"

#include <fmt/format.h>

#include "tests/cuda_sim/call_log.h"
#include "tests/cuda_sim/memory.h"
#include "tests/cuda_sim/nccl/handle.h"
#include "tests/cuda_sim/nccl/operation.h"

namespace trainer::cuda_sim {

ncclResult_t Connections::take_memory(const Group& group) {
  if (!reserve(kBytesEach, group.own().device))
    return refuse(ncclUnhandledCudaError, fmt::format("Failed to CUDA calloc {} bytes", kBytesEach));
  log_call(fmt::format("gpu{}-connection", group.own().device));
  bytes_ += kBytesEach;
  since_ = std::chrono::steady_clock::now();
  return ncclSuccess;
}

ncclResult_t Connections::need_collective(const Group& group, CollectiveKind kind, int64_t bytes) {
  constexpr int64_t kLargeBytes = 4096;
  if (group.seats().size() == 1 || !algorithms_.emplace(kind, bytes >= kLargeBytes).second)
    return ncclSuccess;
  if (const ncclResult_t result = take_memory(group); result != ncclSuccess) return result;
  const int64_t count = ++group.own().algorithms_connected;
  for (int rank = 0; rank < std::ssize(group.seats()); ++rank)
    awaited_.push_back({rank, [count](const Seat& seat) { return seat.algorithms_connected >= count; }});
  return ncclSuccess;
}

ncclResult_t Connections::need_transfer(const Group& group, const Transfer& transfer) {
  const bool sends = transfer.way == Transfer::Way::kSend;
  Link& link = group.own().links.at(transfer.peer);
  std::atomic<bool>& ours = sends ? link.connects_to_send : link.connects_to_receive;
  if (ours) return ncclSuccess;
  if (const ncclResult_t result = take_memory(group); result != ncclSuccess) return result;
  ours = true;
  awaited_.push_back({transfer.peer, [sends, rank = group.rank()](const Seat& seat) -> bool {
                        const Link& theirs = seat.links.at(rank);
                        return sends ? theirs.connects_to_receive : theirs.connects_to_send;
                      }});
  return ncclSuccess;
}

ncclResult_t Connections::poll(const Group& group) {
  for (; !awaited_.empty(); awaited_.pop_back()) {
    const auto& [rank, has_connected] = awaited_.back();
    const Seat& peer = group.seats()[rank];
    const Presence presence = peer.presence;  // Read first, so that a peer that moves on is not blamed.
    if (has_connected(peer)) continue;
    if (presence == Presence::kAborted) return refuse(ncclRemoteError, "a peer aborted its communicator");
    if (presence != Presence::kFinalized && std::chrono::steady_clock::now() - since_ < patience())
      return ncclInProgress;
    return refuse(ncclInvalidUsage, fmt::format("rank {} waits to connect to rank {}, which does not come",
                                                group.rank(), rank));
  }
  return ncclSuccess;
}

}  // namespace trainer::cuda_sim
