// The simulated machine's allocations: host memory that starts as NaN and has known bounds.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/device.h"

namespace trainer::cuda_sim {

inline constexpr int64_t kDeviceMemoryBytes = 8192 * kMebibyte;
// The shared memory that Hopper and Turing give a block.
inline constexpr int64_t kMaxSharedBytes = int64_t{227} * 1024;
inline constexpr int64_t kTuringSharedBytes = int64_t{64} * 1024;

// Bytes of this value make a NaN of every floating-point type, and -1 of every integer.
inline constexpr int kPoison = 0xff;

struct Allocation {
  uintptr_t begin = 0;
  uintptr_t end = 0;
  MemoryKind kind = MemoryKind::kDevice;

  bool holds(const void* data, int64_t bytes) const {
    const auto address = reinterpret_cast<uintptr_t>(data);
    return address >= begin && address + bytes <= end;
  }
};

// Null if the device is full.
void* allocate(int64_t bytes, MemoryKind kind);
// False if `data` is not the start of such an allocation.
bool release(void* data, MemoryKind kind);
int64_t free_device_bytes();
int64_t shared_bytes_limit();

// The allocation around an address; an empty one for pageable memory.
Allocation allocation_of(const void* data);

}  // namespace trainer::cuda_sim
