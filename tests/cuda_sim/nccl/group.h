// The memory that the processes of one simulated communicator share.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "core/dtype.h"
#include "core/immovable.h"

namespace trainer::cuda_sim {

inline constexpr int kMostRanks = 16;
inline constexpr int64_t kStagingBytes = kMebibyte;
inline constexpr int64_t kLinkBytes = kMebibyte / 4;

enum class Presence : uint8_t { kExpected, kJoined, kFinalized, kAborted };

enum class CollectiveKind : uint8_t { kAllReduce, kReduceScatter, kAllGather };

// One rank's side of its transfers with another.
struct Link {
  std::atomic<bool> connects_to_send;
  std::atomic<bool> connects_to_receive;
  std::atomic<int64_t> sends_begun;
  std::atomic<int64_t> receives_begun;
  std::atomic<int64_t> pieces_sent;
  std::atomic<int64_t> pieces_received;
  int64_t count;  // The element count of the send that the staged chunk belongs to.
  DType dtype;
  std::array<std::byte, kLinkBytes> staging;
};

// A seat is one rank's state in shared memory. Only that rank writes to it, and it starts as zeroes.
struct Seat {
  std::atomic<Presence> presence;
  int process;
  int board;
  int device;
  size_t host;  // A hash of NCCL_HOSTID.
  int group_size;
  std::atomic<int64_t> algorithms_connected;
  std::atomic<int64_t> collectives_begun;
  std::atomic<int64_t> pieces_offered;
  std::atomic<int64_t> pieces_taken;
  CollectiveKind kind;  // The kind of the collective that the staged chunk belongs to.
  int64_t count;
  DType dtype;
  alignas(double) std::array<std::byte, kStagingBytes> staging;
  std::array<Link, kMostRanks> links;
};

// One rank's view of a communicator's shared memory.
class Group : public Immovable {
 public:
  // Returns the path under which other processes find a new group, for as long as this one lives.
  static std::string create();

  Group(const std::string& path, int rank, int size, int device);

  int rank() const { return rank_; }
  Seat& own() const { return seats()[rank_]; }
  std::span<Seat> seats() const { return {seats_.get(), static_cast<size_t>(size_)}; }

  std::atomic<int> unfinished_operations = 0;
  std::atomic<bool> stalled = false;    // The running operation has been waiting for a while.
  std::atomic<bool> lost_peer = false;  // The running operation waits for a rank that has aborted.

 private:
  struct Unmap {
    void operator()(Seat* seats) const;
  };

  int rank_;
  int size_;
  std::unique_ptr<Seat, Unmap> seats_;
};

}  // namespace trainer::cuda_sim
