// Reads JSON files that users may have edited or damaged.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>

#include "core/error.h"

namespace trainer {

using Json = nlohmann::ordered_json;

// Returns `interpret(the parsed text)`. Bad syntax, and a missing or mistyped field, are InputErrors naming
// `path`.
template <typename Interpret>
auto read_json(std::string_view text, const std::filesystem::path& path, const Interpret& interpret) {
  try {
    return interpret(Json::parse(text));
  } catch (const Json::exception& error) {
    const std::string what = error.what();  // Starts with a code in brackets.
    throw InputError(path.string() + ": not the JSON expected:" + what.substr(what.find(']') + 1));
  }
}

// Indented, with a final newline. Paths need not be UTF-8, so bad bytes are replaced rather than refused.
inline std::string to_text(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace trainer
