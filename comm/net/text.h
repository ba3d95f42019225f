// Reads the small pieces of text that launchers, peers and the kernel hand over.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace trainer {

// Nothing unless all of `text` is one decimal integer.
std::optional<int64_t> parse_integer(std::string_view text);

// Keeps empty fields, so there is always at least one.
std::vector<std::string> split_fields(std::string_view text, char separator);

}  // namespace trainer
