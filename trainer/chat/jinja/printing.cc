#include "trainer/chat/jinja/printing.h"

#include <fmt/format.h>

#include <cmath>

#include "trainer/tokenizer/unicode.h"

namespace trainer::jinja {
namespace {

std::string float_repr(double number) {
  if (std::isnan(number)) return "nan";
  std::string text = fmt::format("{}", number);
  if (text.find_first_of(".ei") == std::string::npos) text += ".0";
  return text;
}

// Writes the text between quotes. `escape(code point)` gives a character's escape, or nothing if it has none.
template <typename Escape>
void write_quoted(const Text& text, std::string_view quote, Origin around, TextBuilder& out,
                  const Escape& escape) {
  out.budget().spend_steps(text.length / 4);
  out.append(quote, around);
  text.for_each_piece(text.bytes, [&](std::string_view piece, Origin origin) {
    size_t done = 0;
    for (size_t at = 0; at < piece.size(); at += character_size(piece[at])) {
      const std::string escaped = escape(first_code_point(piece.substr(at)));
      if (escaped.empty()) continue;
      out.append(piece.substr(done, at - done), origin);
      out.append(escaped, origin);
      done = at + character_size(piece[at]);
    }
    out.append(piece.substr(done), origin);
  });
  out.append(quote, around);
}

std::string common_escape(int32_t letter, char quote) {
  if (letter == quote || letter == '\\') return {'\\', static_cast<char>(letter)};
  if (letter == '\n') return "\\n";
  if (letter == '\r') return "\\r";
  return letter == '\t' ? "\\t" : "";
}

// The brackets, commas and numbers of a container that came from one input count as that input's text.
Origin origin_within(const Value& value, Origin outer) {
  int32_t source = value.sequence() != nullptr ? value.sequence()->source : 0;
  if (value.dict() != nullptr) source = value.dict()->source;
  return source == 0 ? outer : Origin{source};
}

void write_text_repr(const Text& text, Origin origin, TextBuilder& out) {
  const bool has_single = text.bytes.find('\'') != std::string::npos;
  const std::string_view quote = has_single && text.bytes.find('"') == std::string::npos ? "\"" : "'";
  if (text.is_markup) out.append("Markup(", origin);
  write_quoted(text, quote, origin, out, [&](int32_t letter) {
    std::string escaped = common_escape(letter, quote[0]);
    if (!escaped.empty() || is_printable(letter)) return escaped;
    if (letter < 0x100) return fmt::format("\\x{:02x}", letter);
    return letter < 0x10000 ? fmt::format("\\u{:04x}", letter) : fmt::format("\\U{:08x}", letter);
  });
  if (text.is_markup) out.append(")", origin);
}

void write_repr(const Value& value, Origin outer, TextBuilder& out) {
  out.budget().spend_steps(1);
  const Origin origin = origin_within(value, outer);
  if (value.is<Undefined>() || value.is<None>()) return out.append(value.type_name(), origin);
  if (value.is<bool>()) return out.append(value.truth() ? "True" : "False", origin);
  if (value.is<int64_t>()) return out.append(std::to_string(value.as_integer()), origin);
  if (value.is<double>()) return out.append(float_repr(value.as_float()), origin);
  if (const Text* text = value.text()) return write_text_repr(*text, origin, out);
  std::string_view separator;
  if (const Dict* dict = value.dict()) {
    out.append("{", origin);
    for (const auto& [key, item] : dict->entries) {
      out.append(std::exchange(separator, ", "), origin);
      write_repr(key, origin, out);
      out.append(": ", origin);
      write_repr(item, origin, out);
    }
    return out.append("}", origin);
  }
  // Python writes most other objects with their addresses.
  const Sequence* sequence = value.sequence();
  if (sequence == nullptr || sequence->kind >= Sequence::Kind::kRange) value.refuse("written as text");
  out.append(sequence->is_tuple() ? "(" : "[", origin);
  for (const Value& item : sequence->items) {
    out.append(std::exchange(separator, ", "), origin);
    write_repr(item, origin, out);
  }
  if (sequence->is_tuple() && sequence->items.size() == 1) out.append(",", origin);
  out.append(sequence->is_tuple() ? ")" : "]", origin);
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, TextBuilder& out) : style_(style), out_(out) {}

  void write(const Value& value, Origin outer) {
    out_.budget().spend_steps(1);
    const Origin origin = origin_within(value, outer);
    if (const Text* text = value.text()) return write_string(*text, origin);
    if (const Dict* dict = value.dict()) return write_object(*dict, origin);
    const Sequence* sequence = value.sequence();
    if (sequence == nullptr || sequence->kind >= Sequence::Kind::kRange)
      return out_.append(scalar(value), origin);
    write_items("[]", sequence->items, origin, [&](const Value& item) { write(item, origin); });
  }

 private:
  static std::string scalar(const Value& value) {
    if (value.is<None>()) return "null";
    if (value.is<bool>()) return value.truth() ? "true" : "false";
    if (value.is<int64_t>()) return std::to_string(value.as_integer());
    if (!value.is<double>()) value.refuse("written as JSON");
    const double number = value.as_float();
    if (std::isinf(number)) return number < 0 ? "-Infinity" : "Infinity";
    return std::isnan(number) ? "NaN" : float_repr(number);
  }

  void write_string(const Text& text, Origin origin) {
    write_quoted(text, "\"", origin, out_, [&](int32_t letter) -> std::string {
      if (letter == '\b' || letter == '\f') return letter == '\b' ? "\\b" : "\\f";
      std::string escaped = common_escape(letter, '"');
      if (!escaped.empty() || (letter >= ' ' && (letter < 0x7f || !style_.ensure_ascii))) return escaped;
      if (letter < 0x10000) return fmt::format("\\u{:04x}", letter);
      return fmt::format("\\u{:04x}\\u{:04x}", 0xd7c0 + (letter >> 10), 0xdc00 + (letter & 0x3ff));
    });
  }

  void write_object(const Dict& dict, Origin origin) {
    Entries sorted;
    if (style_.sort_keys) {
      sorted = dict.entries;
      std::ranges::stable_sort(
          sorted, [&](const auto& a, const auto& b) { return less(a.first, b.first, out_.budget()); });
    }
    write_items("{}", style_.sort_keys ? sorted : dict.entries, origin, [&](const auto& entry) {
      if (const Text* key = entry.first.text()) {
        write_string(*key, origin);
      } else {
        out_.append('"' + scalar(entry.first) + '"', origin);
      }
      out_.append(style_.key_separator, origin);
      write(entry.second, origin);
    });
  }

  template <typename Items, typename Write>
  void write_items(std::string_view brackets, const Items& items, Origin origin, const Write& write_item) {
    out_.append(brackets.substr(0, 1), origin);
    ++level_;
    for (const auto& item : items) {
      if (&item != items.data()) out_.append(style_.item_separator, origin);
      start_line(origin);
      write_item(item);
    }
    --level_;
    if (!items.empty()) start_line(origin);
    out_.append(brackets.substr(1), origin);
  }

  void start_line(Origin origin) {
    if (!style_.indent) return;
    out_.append("\n", origin);
    out_.append_repeated(*style_.indent, level_, origin);
  }

  const JsonStyle& style_;
  TextBuilder& out_;
  int level_ = 0;
};

}  // namespace

void write_repr(const Value& value, TextBuilder& out) { write_repr(value, Origin{}, out); }

void write_str(const Value& value, TextBuilder& out) {
  if (const Text* text = value.text()) return out.append(*text);
  if (!value.is<Undefined>()) write_repr(value, out);
}

Value to_str(const Value& value, Budget& budget) {
  if (value.text() != nullptr) return value;
  TextBuilder out(budget);
  write_str(value, out);
  return make_text(out.take());
}

void write_json(const Value& value, const JsonStyle& style, TextBuilder& out) {
  JsonWriter(style, out).write(value, {});
}

}  // namespace trainer::jinja
