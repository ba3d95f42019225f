#include "trainer/data/containers/arrow_values.h"

#include <fmt/format.h>

#include <cmath>
#include <cstring>
#include <optional>

#include "core/json/json.h"
#include "core/text.h"
#include "core/utf8.h"
#include "trainer/data/containers/record_json.h"

namespace trainer {
namespace {

using Members = std::vector<std::pair<std::string, Json>>;

// The buffers of an IPC file need not be aligned.
template <typename T>
T element(const void* buffer, int64_t index) {
  T value;
  std::memcpy(&value, static_cast<const char*>(buffer) + index * int64_t{sizeof value}, sizeof value);
  return value;
}

bool bit(const void* buffer, int64_t index) {
  return (element<uint8_t>(buffer, index / 8) >> index % 8 & 1) != 0;
}

// The metadata is a count, and then each key and each value after its length.
bool is_json_extension(const char* metadata) {
  if (metadata == nullptr) return false;
  const auto take_count = [&] { return element<int32_t>(std::exchange(metadata, metadata + 4), 0); };
  const auto take_text = [&] {
    const int32_t size = take_count();
    return std::string_view(std::exchange(metadata, metadata + size), size);
  };
  for (int32_t count = take_count(); count > 0; --count) {
    const std::string_view key = take_text();
    if (take_text() == "arrow.json" && key == "ARROW:extension:name") return true;
  }
  return false;
}

// One value of an array.
class Cell {
 public:
  Cell(const ArrowType& type, const ArrowArray& array, int64_t index)
      : type_(type), array_(array), at_(array.offset + index) {
    if (index < 0 || index >= array.length)
      throw InputError(fmt::format("the column {} is damaged", excerpt(type.name)));
  }

  Json value() const {
    const std::string& format = type_.format;
    // Unions and run-end encoded arrays have no bitmap of nulls.
    if (format.starts_with("+u") || format == "+r") return Json::binary({});
    if (format == "n" || (array_.buffers[0] != nullptr && !bit(array_.buffers[0], at_))) return nullptr;
    if (type_.has_dictionary)
      return Cell(type_.children[0], *array_.dictionary, integer().value_or(-1)).value();
    if (const auto text = bytes()) return text_value(*text);
    if (const auto number = integer()) return *number;
    if (format == "b") return bit(array_.buffers[1], at_);
    if (format == "f" || format == "g") return real();
    if (format == "+s") return object();
    if (const auto range = items()) return format == "+m" ? map(*range) : list(*range);
    return Json::binary({});
  }

  // Returns the members of a struct, null ones included.
  Members members() const {
    Members all;
    all.reserve(type_.children.size());
    for (size_t i = 0; i < type_.children.size(); ++i)
      all.emplace_back(type_.children[i].name, Cell(type_.children[i], *array_.children[i], at_).value());
    return all;
  }

 private:
  struct Range {
    int64_t first = 0;
    int64_t end = 0;
  };

  template <typename T>
  T stored(int64_t buffer = 1) const {
    return element<T>(array_.buffers[buffer], at_);
  }

  template <typename Offset>
  Range offsets() const {
    return {stored<Offset>(), element<Offset>(array_.buffers[1], at_ + 1)};
  }

  std::optional<int64_t> integer() const {
    switch (type_.format.size() == 1 ? type_.format[0] : '\0') {
      case 'c':
        return stored<int8_t>();
      case 'C':
        return stored<uint8_t>();
      case 's':
        return stored<int16_t>();
      case 'S':
        return stored<uint16_t>();
      case 'i':
        return stored<int32_t>();
      case 'I':
        return stored<uint32_t>();
      case 'l':
      case 'L':
        return stored<int64_t>();
      default:
        return std::nullopt;
    }
  }

  Json real() const {
    const double number = type_.format == "f" ? stored<float>() : stored<double>();
    return std::isfinite(number) ? Json(number) : Json();
  }

  std::optional<std::string_view> bytes() const {
    const std::string format = lowercase(type_.format);
    if (format == "u" || format == "z") {
      const Range range = format == type_.format ? offsets<int32_t>() : offsets<int64_t>();
      return std::string_view(static_cast<const char*>(array_.buffers[2]) + range.first,
                              range.end - range.first);
    }
    if (format != "vu" && format != "vz") return std::nullopt;
    // A view is four words: the size, and then either up to 12 bytes, or a prefix, a buffer and an offset.
    const char* view = static_cast<const char*>(array_.buffers[1]) + 16 * at_;
    const auto size = element<int32_t>(view, 0);
    if (size <= 12) return std::string_view(view + 4, size);
    const auto* buffer = static_cast<const char*>(array_.buffers[2 + element<int32_t>(view, 2)]);
    return std::string_view(buffer + element<int32_t>(view, 3), size);
  }

  Json text_value(std::string_view text) const {
    const bool is_binary = lowercase(type_.format).ends_with('z');
    if (is_binary && find_invalid_utf8(text) != std::string_view::npos) return Json::binary({});
    check_utf8(text, type_.name);
    if (!type_.is_json) return text;
    Json parsed;
    parse_record_json(text, parsed);
    return parsed;
  }

  std::optional<Range> items() const {
    const std::string& format = type_.format;
    if (format == "+l" || format == "+m") return offsets<int32_t>();
    if (format == "+L") return offsets<int64_t>();
    if (format == "+vl") return Range{stored<int32_t>(), int64_t{stored<int32_t>()} + stored<int32_t>(2)};
    if (format == "+vL") return Range{stored<int64_t>(), stored<int64_t>() + stored<int64_t>(2)};
    if (!format.starts_with("+w:")) return std::nullopt;
    const int64_t size = parse_integer(format.substr(3)).value_or(0);
    return Range{at_ * size, (at_ + 1) * size};
  }

  Cell item(int64_t index) const { return {type_.children[0], *array_.children[0], index}; }

  Json list(Range range) const {
    Json::array_t values;
    for (int64_t i = range.first; i < range.end; ++i) values.push_back(item(i).value());
    return values;
  }

  Json map(Range range) const {
    Members all;
    for (int64_t i = range.first; i < range.end; ++i) {
      Members entry = item(i).members();
      const Json& key = entry.at(0).second;
      all.emplace_back(key.is_string() ? key.get<std::string>() : to_compact_text(key),
                       std::move(entry.at(1).second));
    }
    Json result;
    make_object(all, result);
    return result;
  }

  Json object() const {
    Members all = members();
    std::erase_if(all, [](const auto& member) { return member.second.is_null(); });
    Json result;
    make_object(all, result);
    return result;
  }

  const ArrowType& type_;
  const ArrowArray& array_;
  int64_t at_;
};

}  // namespace

ArrowType::ArrowType(const ArrowSchema& schema, size_t depth)
    : name(schema.name != nullptr ? schema.name : ""),
      format(schema.format),
      is_json(is_json_extension(schema.metadata)),
      has_dictionary(schema.dictionary != nullptr) {
  if (depth > kMaxJsonDepth)
    throw InputError(fmt::format("a column is nested more than {} deep, which is the limit", kMaxJsonDepth));
  if (has_dictionary) children.emplace_back(*schema.dictionary, depth + 1).name = name;
  for (const ArrowSchema* child : std::span(schema.children, schema.n_children))
    children.emplace_back(*child, depth + 1);
}

void read_arrow_row(const ArrowType& type, const ArrowArray& batch, int64_t row, Json& out) {
  Members members = Cell(type, batch, row).members();
  make_object(members, out);
}

}  // namespace trainer
