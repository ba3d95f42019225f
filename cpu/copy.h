// Large copies that nothing will read soon.
#pragma once

#include <cstddef>
#include <cstdint>

namespace trainer::cpu {

// As memcpy, but at the pace of main memory, for which memcpy is tuned only in blocks larger than most
// tensors.
void copy_bulk(const std::byte* source, std::byte* destination, int64_t bytes);

}  // namespace trainer::cpu
