#include "tests/cuda_sim/memory.h"

#include <fmt/format.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "tests/cuda_sim/simulator.h"

namespace trainer::cuda_sim {
namespace {

constexpr int64_t kAlignment = 256;

struct Heap {
  std::mutex mutex;
  std::map<uintptr_t, Allocation> by_end;
  int64_t free_bytes = kDeviceMemoryBytes;
};

// Never destroyed, so that buffers with static lifetime can still be freed.
Heap& heap() {
  static Heap& instance = *new Heap;
  return instance;
}

}  // namespace

void* allocate(int64_t bytes, MemoryKind kind) {
  const std::scoped_lock lock(heap().mutex);
  if (bytes > heap().free_bytes) return nullptr;
  // The gap keeps an overrun from landing in the next allocation.
  void* data = std::aligned_alloc(kAlignment, round_up(bytes, kAlignment) + kAlignment);
  if (data == nullptr) return nullptr;
  std::memset(data, kPoison, bytes);
  const auto begin = reinterpret_cast<uintptr_t>(data);
  heap().by_end[begin + bytes] = {begin, begin + bytes, kind};
  if (kind == MemoryKind::kDevice) heap().free_bytes -= bytes;
  return data;
}

bool release(void* data, MemoryKind kind) {
  const Allocation allocation = allocation_of(data);
  if (allocation.begin != reinterpret_cast<uintptr_t>(data) || allocation.kind != kind) return false;
  const std::scoped_lock lock(heap().mutex);
  heap().by_end.erase(allocation.end);
  if (kind == MemoryKind::kDevice)
    heap().free_bytes += static_cast<int64_t>(allocation.end - allocation.begin);
  std::free(data);
  return true;
}

int64_t free_device_bytes() {
  const std::scoped_lock lock(heap().mutex);
  return heap().free_bytes;
}

int64_t shared_bytes_limit() { return settings().capability < 80 ? kTuringSharedBytes : kMaxSharedBytes; }

Allocation allocation_of(const void* data) {
  const std::scoped_lock lock(heap().mutex);
  const auto found = heap().by_end.upper_bound(reinterpret_cast<uintptr_t>(data));
  return found != heap().by_end.end() && found->second.holds(data, 1) ? found->second : Allocation{};
}

bool is_device_memory(const void* data, int64_t bytes) {
  const Allocation allocation = allocation_of(data);
  return bytes == 0 || (allocation.kind == MemoryKind::kDevice && allocation.holds(data, bytes));
}

void require_device_memory(const void* data, int64_t bytes, const std::string& what) {
  if (!is_device_memory(data, bytes)) {
    throw Error(fmt::format("{}: {} bytes at {} lie outside device memory", what, bytes, data));
  }
}

}  // namespace trainer::cuda_sim
