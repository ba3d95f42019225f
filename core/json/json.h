// Parses JSON that users supply or may have damaged, within limits, and writes JSON.
#pragma once

#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "core/arithmetic.h"
#include "core/error.h"

namespace trainer {

// Json keeps the order of an object's keys, but finds a key by linear search. UnorderedJson suits large
// objects, and those that are only read.
using Json = nlohmann::ordered_json;
using UnorderedJson = nlohmann::json;

// This limits the size of a config.json, an index or a safetensors header.
inline constexpr int64_t kMaxJsonBytes = 16 * kMebibyte;
inline constexpr size_t kMaxJsonDepth = 64;

// Parses one value, such as a line of JSONL. Of a repeated key, the last value counts. Bad syntax and nesting
// past the limit are InputErrors that name no file, so that the caller can add the place.
UnorderedJson parse_json(std::string_view text);

// Returns a null value if `object` has no such field.
const UnorderedJson& json_field(const UnorderedJson& object, const char* name);

// In the typed accessors, a value of another type is an InputError that names the field and no file. A
// missing list counts as an empty one.
const std::string& string_field(const UnorderedJson& object, const char* name);
bool bool_field(const UnorderedJson& object, const char* name, bool fallback);
const UnorderedJson::array_t& list_field(const UnorderedJson& object, const char* name);

// Anything but a plain file of at most `limit` bytes is an InputError.
std::string read_small_file(const std::filesystem::path& path, int64_t limit = kMaxJsonBytes);

// Parses the contents of a file as a Json or an UnorderedJson. Bad syntax, nesting past the limit and a
// repeated key are InputErrors that name `path`.
template <typename Tree>
Tree parse_json_file(std::string_view text, const std::filesystem::path& path);

inline void check_json(std::string_view text, const std::filesystem::path& path) {
  parse_json_file<UnorderedJson>(text, path);
}

[[noreturn]] void refuse_json_file(const std::filesystem::path& path, const Json::exception& error);

// Returns `interpret(the parsed file)`. A field that `interpret` finds missing or mistyped is also an
// InputError that names `path`.
template <typename Tree = Json, typename Interpret>
auto read_json(std::string_view text, const std::filesystem::path& path, const Interpret& interpret) {
  try {
    return interpret(parse_json_file<Tree>(text, path));
  } catch (const Json::exception& error) {
    refuse_json_file(path, error);
  }
}

// `to_text` indents and adds a final newline; `to_compact_text` writes one line without a newline. Paths need
// not be UTF-8, so both replace invalid bytes by U+FFFD instead of refusing them.
std::string to_text(const Json& json);
std::string to_compact_text(const Json& json);

// Returns a value as a message quotes it: compact, and cut short if it is long.
std::string quote(const UnorderedJson& value);

}  // namespace trainer
