// Reads the text files of a corpus, whose lines are fields between spaces or tabs.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string_view>

namespace trainer {

using LineFields = std::span<const std::string_view>;

// Calls `visit` for each line that has a field, with its number from 1. Byte-order marks and the kind of line
// ending make no difference.
void for_each_line(const std::filesystem::path& path,
                   const std::function<void(int64_t line, LineFields)>& visit);

}  // namespace trainer
