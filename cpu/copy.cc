#include "cpu/copy.h"

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>
#include <cstring>

namespace trainer::cpu {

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

}  // namespace trainer::cpu
