// Makes the JSON values of records. Keys keep their order, since a chat template writes tools in that order.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "trainer/data/containers/container.h"

namespace trainer {

// Parses as Python's json module does: of a repeated key the last value counts, and NaN and Infinity are
// allowed. They become null, which is what pandas means by NaN. Bad syntax is an InputError that names no
// place.
void parse_record_json(std::string_view text, Json& out);

// Makes an object in linear time, whereas adding keys one by one would search the earlier ones each time.
void make_object(std::vector<std::pair<std::string, Json>>& members, Json& out);

// Makes an object of a table's row.
void make_object(std::span<const std::string> names, std::span<const std::string> cells, Json& out);

// Throws an InputError that names the column and no place.
void check_utf8(std::string_view text, std::string_view column);

}  // namespace trainer
