// Large copies that nothing will read soon.
#pragma once

#include <cstddef>
#include <cstdint>

namespace trainer::cpu {

// Copies like memcpy, but is tuned for main memory. memcpy is tuned for that only in blocks that are larger
// than most tensors.
void copy_bulk(const std::byte* source, std::byte* destination, int64_t bytes);

}  // namespace trainer::cpu
