// Copies that go past the caches.
#pragma once

#include <cstddef>
#include <cstdint>

namespace trainer::cpu {

// As memcpy, but without first reading the destination into the cache, which saves a third of the traffic.
// memcpy itself does so only for blocks larger than most tensors.
void copy_uncached(const std::byte* source, std::byte* destination, int64_t bytes);

}  // namespace trainer::cpu
