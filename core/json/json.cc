#include "core/json/json.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/file.h"
#include "core/json/builder.h"
#include "core/json/escape.h"
#include "core/text.h"

namespace trainer {
namespace {

std::string shortened(std::string text, size_t limit) {
  if (text.size() > limit) text.replace(limit, std::string::npos, "...");
  return text;
}

// The library's messages start with a code in brackets. They may go on to quote the input, which can be huge
// and need not be UTF-8.
std::string_view library_message(std::string_view what) {
  what.remove_prefix(what.find(']') + 2);
  return what.substr(0, what.find("; last read"));
}

[[noreturn]] void refuse_file(const std::filesystem::path& path, std::string_view cause) {
  throw InputError(fmt::format("{}: not the JSON expected: {}", path.string(), cause));
}

[[noreturn]] void refuse_field(const char* name, const UnorderedJson& value, const char* expected) {
  throw InputError(fmt::format("\"{}\" must be {}, but is {}{}", name, expected,
                               value.is_null() ? "missing or " : "of type ", value.type_name()));
}

}  // namespace

void refuse_json(std::string_view text, const JsonFault& fault) {
  if (fault.kind == JsonFault::Kind::kTooDeep) {
    throw InputError(fmt::format("the JSON is nested more than {} deep, which is the limit", kMaxJsonDepth));
  }
  // The library's line number would be wrong for one line of a larger file, so only its cause is kept.
  std::string_view cause = library_message(fault.detail);
  if (const size_t dash = cause.find(" - "); dash != std::string_view::npos) cause.remove_prefix(dash + 3);
  throw InputError(fmt::format("not valid JSON at byte {}: {}", std::min(fault.position, text.size()),
                               cause.substr(0, 160)));
}

void refuse_zero_byte(std::string_view text) {
  if (const size_t zero = text.find('\0'); zero != std::string_view::npos) {
    throw InputError(fmt::format("not valid JSON at byte {}: a zero byte", zero + 1));
  }
}

UnorderedJson parse_json(std::string_view text) {
  JsonBuilder<UnorderedJson> builder;
  return parse_json(text, builder);
}

const UnorderedJson& json_field(const UnorderedJson& object, const char* name) {
  static const UnorderedJson kNull;
  const auto found = object.find(name);
  return found == object.end() ? kNull : *found;
}

const std::string& string_field(const UnorderedJson& object, const char* name) {
  const UnorderedJson& value = json_field(object, name);
  if (!value.is_string()) refuse_field(name, value, "a string");
  return value.get_ref<const std::string&>();
}

bool bool_field(const UnorderedJson& object, const char* name, bool fallback) {
  const UnorderedJson& value = json_field(object, name);
  if (value.is_null()) return fallback;
  if (!value.is_boolean()) refuse_field(name, value, "true or false");
  return value.get<bool>();
}

const UnorderedJson::array_t& list_field(const UnorderedJson& object, const char* name) {
  static const UnorderedJson::array_t kEmpty;
  const UnorderedJson& value = json_field(object, name);
  if (value.is_null()) return kEmpty;
  if (!value.is_array()) refuse_field(name, value, "a list");
  return value.get_ref<const UnorderedJson::array_t&>();
}

template <typename Tree>
Tree parse_json_file(std::string_view text, const std::filesystem::path& path) {
  JsonBuilder<Tree> builder(RepeatedKeys::kRefused);
  if (Tree::sax_parse(text, &builder)) return builder.take_tree();
  const JsonFault& fault = builder.fault();
  if (fault.kind == JsonFault::Kind::kTooDeep) {
    refuse_file(path, fmt::format("it nests deeper than {} levels", kMaxJsonDepth));
  }
  if (fault.kind == JsonFault::Kind::kRepeatedKey) {
    refuse_file(path, fmt::format("the key {} occurs twice", quote(fault.detail)));
  }
  refuse_file(path, shortened(std::string(library_message(fault.detail)), 240));
}

template Json parse_json_file(std::string_view text, const std::filesystem::path& path);
template UnorderedJson parse_json_file(std::string_view text, const std::filesystem::path& path);

void refuse_json_file(const std::filesystem::path& path, const Json::exception& error) {
  refuse_file(path, library_message(error.what()));
}

std::string read_small_file(const std::filesystem::path& path, int64_t limit) {
  if (std::filesystem::exists(path)) {
    if (!std::filesystem::is_regular_file(path))
      throw InputError(fmt::format("{}: not a plain file", path.string()));
    if (const auto bytes = static_cast<int64_t>(std::filesystem::file_size(path)); bytes > limit) {
      throw InputError(fmt::format("{}: has {} bytes, and the limit for such a file is {}", path.string(),
                                   with_commas(bytes), byte_size(limit)));
    }
  }
  return read_file(path);
}

std::string to_text(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string to_compact_text(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string json_string(const std::string& text) { return to_compact_text(text); }

std::string quote(const UnorderedJson& value) {
  return shortened(value.dump(-1, ' ', /*ensure_ascii=*/true, UnorderedJson::error_handler_t::replace), 120);
}

}  // namespace trainer
