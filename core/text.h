// Small conversions for messages and names.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace trainer {

// "1,204,771"
std::string with_commas(int64_t value);

// "512 B", "3.1 MiB", "74.5 GiB"
std::string byte_size(int64_t bytes);

// Of ASCII letters only.
std::string lowercase(std::string_view text);

}  // namespace trainer
