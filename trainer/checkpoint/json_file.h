// Reads JSON files that users may have edited or damaged.
#pragma once

#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>

#include "core/arithmetic.h"
#include "core/error.h"

namespace trainer {

using Json = nlohmann::ordered_json;

// Without the order of its keys, an object of any size is quick to build.
using UnorderedJson = nlohmann::json;

// Of a config.json, an index or a safetensors header.
inline constexpr int64_t kMaxJsonBytes = 16 * kMebibyte;
inline constexpr size_t kMaxJsonDepth = 64;

// Bad syntax, nesting past the limit and a repeated key are InputErrors naming `path`.
void check_json(std::string_view text, const std::filesystem::path& path);

// Anything but a plain file of at most `limit` bytes is an InputError.
std::string read_small_file(const std::filesystem::path& path, int64_t limit = kMaxJsonBytes);

// A value as a message quotes it: compact, and cut short if it is long.
std::string quote(const UnorderedJson& value);

// Returns `interpret(the parsed text)`. Bad syntax, and a missing or mistyped field, are InputErrors naming
// `path`.
template <typename Tree = Json, typename Interpret>
auto read_json(std::string_view text, const std::filesystem::path& path, const Interpret& interpret) {
  check_json(text, path);
  try {
    return interpret(Tree::parse(text));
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
