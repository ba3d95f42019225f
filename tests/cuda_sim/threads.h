// Runs a kernel's blocks one after another, with a fiber for each thread.
#pragma once

#include <driver_types.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <source_location>

#include "tests/cuda_sim/memory.h"

namespace trainer::cuda_sim {

inline constexpr size_t kWarpSize = 32;
inline constexpr size_t kMaxThreads = 1024;
inline constexpr size_t kCopyBytes = 16;

using LaneValue = std::array<std::byte, 48>;
using WarpValues = std::array<LaneValue, kWarpSize>;

// What the running thread sees.
struct Running {
  uint3 thread{};
  uint3 block{};
  dim3 block_size;
  dim3 grid_size;
  void* shared = nullptr;
  // The block's shared memory, then the allocations that the kernel has touched lately.
  std::array<Allocation, 12> reachable;
};

inline Running running;

// For queued work: runs `thread` once for each thread of the grid.
void run_grid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()>& thread);

// A thread yields only at a barrier or an exchange. Every thread of the block, or of the warp, must call.
void synchronize_block(const std::source_location& site);
// Returns what each lane gave, which lasts until this thread's next exchange.
const WarpValues& exchange_in_warp(const LaneValue& value);
size_t lane();

// Exchanges a value of any type among the lanes of a warp.
template <typename Value>
class Exchange {
 public:
  explicit Exchange(const Value& value) {
    static_assert(sizeof(Value) <= sizeof(LaneValue));
    LaneValue bytes{};
    std::memcpy(bytes.data(), &value, sizeof(Value));
    values_ = &exchange_in_warp(bytes);
  }

  Value from(size_t source) const {
    Value value;
    std::memcpy(&value, values_->at(source).data(), sizeof(Value));
    return value;
  }

 private:
  const WarpValues* values_;
};

// The 16 bytes at `to` are garbage from now until this thread waits, as they may be on a GPU.
void start_copy(void* to, const void* from);
void wait_for_copies();

// Throws unless the range is aligned device memory, which then becomes reachable.
void check_unfamiliar_access(const void* address, size_t bytes, size_t alignment);

}  // namespace trainer::cuda_sim
