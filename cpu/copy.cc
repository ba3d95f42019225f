#include "cpu/copy.h"

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>
#include <cstring>

namespace trainer::cpu {
namespace {

// A store past the caches saves a third of the traffic, but these servers keep few of them in flight.
bool streams_slowly() {
  return __builtin_cpu_is("skylake-avx512") || __builtin_cpu_is("cascadelake") ||
         __builtin_cpu_is("cooperlake");
}

// The baseline's vectors are enough to fill the memory bus.
void copy_uncached(const std::byte* source, std::byte* destination, int64_t bytes) {
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::ScalableTag<uint8_t> tag;
  const auto width = static_cast<int64_t>(hn::Lanes(tag));
  int64_t done = std::min(bytes, static_cast<int64_t>(-reinterpret_cast<uintptr_t>(destination) % width));
  std::memcpy(destination, source, done);
  for (; done + width <= bytes; done += width) {
    hn::Stream(hn::LoadU(tag, reinterpret_cast<const uint8_t*>(source + done)), tag,
               reinterpret_cast<uint8_t*>(destination + done));
  }
  std::memcpy(destination + done, source + done, bytes - done);
  hwy::FlushStream();
}

void copy_prefetching(const std::byte* source, std::byte* destination, int64_t bytes) {
  constexpr int64_t kLine = 64;
  constexpr int64_t kAhead = 16 * kLine;
  int64_t done = 0;
  for (; done + kAhead < bytes; done += kLine) {
    hwy::Prefetch(source + done + kAhead);
    hwy::Prefetch(destination + done + kAhead);
    std::memcpy(destination + done, source + done, kLine);
  }
  std::memcpy(destination + done, source + done, bytes - done);
}

}  // namespace

void copy_bulk(const std::byte* source, std::byte* destination, int64_t bytes) {
  (streams_slowly() ? copy_prefetching : copy_uncached)(source, destination, bytes);
}

}  // namespace trainer::cpu
