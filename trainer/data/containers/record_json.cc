#include "trainer/data/containers/record_json.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "core/json/builder.h"
#include "core/utf8.h"

namespace trainer {
namespace {

// Takes the library's SAX events. Unlike JsonBuilder, it gathers an object's members before it makes the
// object.
class RecordBuilder {
 public:
  explicit RecordBuilder(Json& root) : root_(root) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  static bool binary(Json::binary_t& /*value*/) { return false; }
  bool start_object(size_t /*size*/) { return open(); }
  bool start_array(size_t /*size*/) { return open(); }

  bool key(std::string& name) {
    open_.back().members.emplace_back(std::move(name), nullptr);
    return true;
  }

  bool end_object() {
    Json object;
    make_object(open_.back().members, object);
    open_.pop_back();
    return add(std::move(object));
  }

  bool end_array() {
    Json array(std::move(open_.back().items));
    open_.pop_back();
    return add(std::move(array));
  }

  bool parse_error(size_t position, const std::string& /*token*/, const Json::exception& error) {
    fault = {JsonFault::Kind::kSyntax, error.what(), position};
    return false;
  }

  JsonFault fault;

 private:
  // A level that has had a key is an object.
  struct Level {
    std::vector<std::pair<std::string, Json>> members;
    Json::array_t items;
  };

  bool open() {
    open_.emplace_back();
    fault.kind = JsonFault::Kind::kTooDeep;
    return open_.size() <= kMaxJsonDepth;
  }

  bool add(Json value) {
    if (open_.empty()) {
      root_ = std::move(value);
    } else if (open_.back().members.empty()) {
      open_.back().items.push_back(std::move(value));
    } else {
      open_.back().members.back().second = std::move(value);
    }
    return true;
  }

  Json& root_;
  std::vector<Level> open_;
};

std::optional<JsonFault> try_parse(std::string_view text, Json& out) {
  RecordBuilder builder(out);
  return Json::sax_parse(text, &builder) ? std::nullopt : std::optional(builder.fault);
}

// Writes null for NaN and Infinity outside strings. That moves the rest of the text one byte on at each of
// `shifts`.
std::string with_nulls(std::string_view text, std::vector<size_t>& shifts) {
  std::string result;
  bool in_string = false;
  while (!text.empty()) {
    size_t taken = in_string && text[0] == '\\' ? std::min<size_t>(2, text.size()) : 1;
    std::string_view written = text.substr(0, taken);
    if (text[0] == '"') {
      in_string = !in_string;
    } else if (!in_string && text.starts_with("NaN")) {
      shifts.push_back(result.size());
      taken = 3;
      written = "null";
    } else if (!in_string && (text.starts_with("Infinity") || text.starts_with("-Infinity"))) {
      taken = text.find('y') + 1;
      written = std::string_view("null     ").substr(0, taken);
    }
    result += written;
    text.remove_prefix(taken);
  }
  return result;
}

}  // namespace

void parse_record_json(std::string_view text, Json& out) {
  refuse_zero_byte(text);
  std::optional<JsonFault> fault = try_parse(text, out);
  if (!fault) return;
  std::vector<size_t> shifts;
  if (const std::string mended = with_nulls(text, shifts); mended != text) fault = try_parse(mended, out);
  if (!fault) return;
  fault->position -= std::ranges::count_if(shifts, [&](size_t at) { return at + 1 < fault->position; });
  refuse_json(text, *fault);
}

void make_object(std::vector<std::pair<std::string, Json>>& members, Json& out) {
  constexpr size_t kFewMembers = 16;
  out = Json::object();
  auto& object = out.get_ref<Json::object_t&>();
  object.reserve(members.size());
  std::unordered_map<std::string_view, Json*> seen;
  for (auto& [name, value] : members) {
    if (members.size() <= kFewMembers) {
      object[name] = std::move(value);
      continue;
    }
    Json*& place = seen[name];
    if (place == nullptr) place = &object.emplace_back(name, nullptr).second;
    *place = std::move(value);
  }
}

void make_object(std::span<const std::string> names, std::span<const std::string> cells, Json& out) {
  std::vector<std::pair<std::string, Json>> members;
  members.reserve(names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    check_utf8(cells[i], names[i]);
    members.emplace_back(names[i], cells[i]);
  }
  make_object(members, out);
}

void check_utf8(std::string_view text, std::string_view column) {
  if (const size_t bad = find_invalid_utf8(text); bad != std::string_view::npos) {
    throw InputError(fmt::format("byte 0x{:02X} in {} is not UTF-8; save the file as UTF-8",
                                 static_cast<uint8_t>(text[bad]), excerpt(column)));
  }
}

}  // namespace trainer
