// A JSON array of records, which is cut into its items as it is read, and so may be of any size.
#pragma once

#include <string_view>

namespace trainer {

// Tells an array from JSONL by a file's first bytes.
bool starts_json_array(std::string_view start);

}  // namespace trainer
