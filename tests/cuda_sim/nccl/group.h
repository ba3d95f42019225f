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

enum class Presence : uint8_t { kExpected, kJoined, kFinalized, kAborted };

// Only its own rank writes to a seat. It starts as zeroes.
struct Seat {
  std::atomic<Presence> presence;
  int process;
  int device;
  int group_size;
  std::atomic<int64_t> operations_started;
  std::atomic<int64_t> pieces_offered;
  std::atomic<int64_t> pieces_summed;
  int64_t count;  // Of the operation that the staged piece belongs to.
  DType dtype;
  alignas(double) std::array<std::byte, kStagingBytes> staging;
};

// One rank's view.
class Group : public Immovable {
 public:
  // Returns the path under which other processes find a new group, for as long as this one lives.
  static std::string create();

  Group(const std::string& path, int rank, int size, int device);

  int rank() const { return rank_; }
  Seat& own() const { return seats()[rank_]; }
  std::span<Seat> seats() const { return {seats_.get(), static_cast<size_t>(size_)}; }
  // Null if that process is no member.
  const Seat* seat_of(int process) const;

  std::atomic<int> unfinished_operations = 0;

 private:
  struct Unmap {
    void operator()(Seat* seats) const;
  };

  int rank_;
  int size_;
  std::unique_ptr<Seat, Unmap> seats_;
};

}  // namespace trainer::cuda_sim
