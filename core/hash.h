// The one hash that stored files and initial weights depend on: XXH3, 64 bits.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace trainer {

uint64_t hash_of(std::string_view bytes, uint64_t seed = 0);

// Sixteen hexadecimal digits.
std::string hash_text(uint64_t hash);

}  // namespace trainer
