// The filters of strings and numbers, with transformers' `tojson`.
#include <fmt/format.h>

#include <array>
#include <charconv>
#include <cmath>

#include "trainer/chat/jinja/operators.h"
#include "trainer/chat/jinja/printing.h"
#include "trainer/tokenizer/unicode.h"

namespace trainer::jinja {
namespace {

Value str_of(const Call& c) { return to_str(c.self, c.budget); }

// Applies the string method that has the filter's name.
Value as_method(const Call& c) { return call_method(str_of(c), c.builtin.name, {}, c.budget); }

Value with_markup(const Value& value, bool is_markup, Budget& budget) {
  Value text = to_str(value, budget);
  if (text.text()->is_markup == is_markup) return text;
  budget.spend_bytes(text.text()->bytes.size() + text.text()->runs.size() * sizeof(Run));
  Text copy = *text.text();
  copy.is_markup = is_markup;
  return make_text(std::move(copy));
}

Value escape(const Value& value, Budget& budget) {
  TextBuilder out(budget);
  out.append_escaped(*to_str(value, budget).text());
  return with_markup(make_text(out.take()), true, budget);
}

Value with_default(const Call& c) {
  if (!c.self.is<Undefined>() && (!c.flag(1) || c.self.truth())) return c.self;
  return c.find(0) ? c[0] : make_text("", c.budget);
}

Value replace_in_str(const Call& c) {
  return call_method(with_markup(c.self, false, c.budget), "replace",
                     {to_str(c[0], c.budget), to_str(c[1], c.budget), c.given(2) ? c[2] : Value{-1}},
                     c.budget);
}

Value format(const Call& c) {
  const Arguments& arguments = c.arguments;
  if (!arguments.positional.empty() && !arguments.named.empty())
    throw InputError("format takes values by position or by name, but not both");
  const Value values = arguments.named.empty()
                           ? make_sequence(arguments.positional, c.budget, Sequence::Kind::kTuple)
                           : make_dict(entries_from(arguments, c.budget), c.budget);
  return format_percent(*str_of(c).text(), values, c.budget);
}

// An indentation is given as a string, or as a number of spaces.
Value indentation(const Value& width, Budget& budget) {
  return width.text() != nullptr ? width : apply(Operator::kMultiply, make_text(" ", budget), width, budget);
}

Value indent(const Call& c) {
  const Value prefix = indentation(c.find(0) ? c[0] : Value{4}, c.budget);
  const Value text = apply(Operator::kAdd, c.self, make_text("\n", c.budget), c.budget);
  c.budget.spend_steps(text.as_text().length / 4);
  TextBuilder out(c.budget);
  bool is_first = true;
  for (std::string_view rest = text.text()->bytes; !rest.empty(); is_first = false) {
    const std::string_view line = take_line(rest, false);
    if (!is_first) out.append("\n");
    if (is_first ? c.flag(1) : !line.empty() || c.flag(2)) out.append(*prefix.text());
    out.append(*text.text(), line);
  }
  return with_markup(make_text(out.take()), text.text()->is_markup, c.budget);
}

Value shorten(const Call& c) {
  const int64_t length = c.integer(0, 255);
  const Value end = c.find(2) ? c[2] : make_text("...", c.budget);
  const int64_t leeway = c.given(3) ? c[3].as_integer() : 5;
  if (length < length_of(end) || leeway < 0) throw InputError("truncate has too small a length or leeway");
  if (length_of(c.self) - leeway <= length) return c.self;
  const Text& text = c.self.as_text();
  std::string_view kept = text.characters(0, length - length_of(end), c.budget);
  if (!c.flag(1)) kept = kept.substr(0, kept.rfind(' '));
  return apply(Operator::kAdd, make_part(text, kept, c.budget), end, c.budget);
}

Value count_words(const Call& c) {
  const Value text = str_of(c);
  c.budget.spend_steps(text.text()->length);
  const auto in_word = [](int32_t letter) {
    return letter == '_' || is_alphabetic(letter) || is_digit(letter);
  };
  std::string_view rest = text.text()->bytes;
  for (int64_t words = 0;; ++words) {
    rest = strip_left(rest, [&](int32_t letter) { return !in_word(letter); });
    if (rest.empty()) return {words};
    rest = strip_left(rest, in_word);
  }
}

Value to_json(const Call& c) {
  JsonStyle style{.ensure_ascii = c.flag(0), .sort_keys = c.flag(3)};
  if (c.given(1)) {
    style.indent = indentation(c[1], c.budget).text()->bytes;
    style.item_separator = ",";
  }
  if (c.given(2)) {
    const Values separators = items_of(c[2], c.budget);
    if (separators.size() != 2) throw InputError("tojson takes two separators");
    style.item_separator = separators[0].as_text().bytes;
    style.key_separator = separators[1].as_text().bytes;
    c.budget.spend_bytes(style.item_separator.size() + style.key_separator.size());
  }
  if (style.indent) c.budget.spend_bytes(style.indent->size());
  TextBuilder out(c.budget);
  write_json(c.self, style, out);
  return make_text(out.take());
}

// Reads all of a string as Python's int or float does. `base` is given for an integer.
template <typename Number, typename... Base>
std::optional<Number> read_number(const Text& text, Budget& budget, Base... base) {
  budget.spend_bytes(text.bytes.size());
  std::string_view rest = strip_right(strip_left(text.bytes, is_space), is_space);
  if (rest.starts_with('+') && !rest.starts_with("+-")) rest.remove_prefix(1);
  const auto has_digit = [&](size_t at) { return at < rest.size() && rest[at] >= '0' && rest[at] <= '9'; };
  std::string digits;
  for (size_t at = 0; at < rest.size(); ++at) {
    if (rest[at] != '_' || !has_digit(at - 1) || !has_digit(at + 1)) digits += rest[at];
  }
  Number number{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number, base...);
  if (error != std::errc() || end != digits.data() + digits.size()) return std::nullopt;
  return number;
}

std::optional<double> read_float(const Call& c) {
  if (c.self.is_number() || c.self.is<Undefined>()) return c.self.as_float();
  return c.self.text() != nullptr ? read_number<double>(*c.self.text(), c.budget) : std::nullopt;
}

Value to_float(const Call& c) {
  if (const std::optional<double> number = read_float(c)) return {*number};
  return c.find(0) ? c[0] : Value{0.0};
}

Value to_integer(const Call& c) {
  if (c.self.is_integer()) return {c.self.as_integer()};
  const int64_t base = c.integer(1, 10);
  if (c.self.text() != nullptr && base >= 2 && base <= 36) {
    if (const auto number = read_number<int64_t>(*c.self.text(), c.budget, static_cast<int>(base)))
      return {*number};
  }
  if (const std::optional<double> number = read_float(c); number && std::isfinite(*number))
    return {truncate(*number)};
  return c.find(0) ? c[0] : Value{0};
}

Value absolute(const Call& c) {
  if (!c.self.is_integer()) return {std::abs(c.self.as_float())};
  return apply(Operator::kMultiply, c.self, {c.self.as_integer() < 0 ? -1 : 1}, c.budget);
}

Value rounded(const Call& c) {
  const int64_t places = std::clamp<int64_t>(c.integer(0, 0), -300, 300);
  const std::string method = c.find(1) ? c[1].as_text().bytes : "common";
  const double number = c.self.as_float();
  const double scale = std::pow(10.0, static_cast<double>(places));
  // Python's ceil and floor give integers, so adding zero drops the sign of a negative zero.
  if (method == "ceil") return {std::ceil(number * scale) / scale + 0.0};
  if (method == "floor") return {std::floor(number * scale) / scale + 0.0};
  if (method != "common") throw InputError("the method of round must be common, ceil or floor");
  if (places < 0) {
    const double unit = std::pow(10.0, static_cast<double>(-places));
    const double result = std::nearbyint(number / unit) * unit;
    return c.self.is_integer() ? Value{truncate(result)} : Value{result};
  }
  if (c.self.is_integer()) return {c.self.as_integer()};
  c.budget.spend_steps(10 + places);
  return {std::strtod(fmt::format("{:.{}f}", number, places).c_str(), nullptr)};
}

Value attribute(const Call& c) {
  const Value name = to_str(c[0], c.budget);
  if (c.self.dict() != nullptr && find_method(c.self, name.text()->bytes) == nullptr) return {};
  return get_attribute(c.self, name, c.budget);
}

constexpr auto kFilters = std::to_array<Builtin>({
    {"default", "default_value boolean", with_default},
    {"d", "default_value boolean", with_default},
    {"attr", "name", attribute},
    {"tojson", "ensure_ascii indent separators sort_keys", to_json},
    {"string", "", str_of},
    {"trim", "chars",
     [](const Call& c) {
       return call_method(str_of(c), "strip", {c.find(0) ? c[0] : Value{None{}}}, c.budget);
     }},
    {"lower", "", as_method},
    {"upper", "", as_method},
    {"capitalize", "", as_method},
    {"title", "",
     [](const Call& c) { return make_text(change_case(*str_of(c).text(), Case::kWords, c.budget)); }},
    {"center", "width",
     [](const Call& c) { return call_method(str_of(c), "center", {Value{c.integer(0, 80)}}, c.budget); }},
    {"replace", "old new count", replace_in_str},
    {"format", "*", format},
    {"indent", "width first blank", indent},
    {"truncate", "length killwords end leeway", shorten},
    {"wordcount", "", count_words},
    {"safe", "", [](const Call& c) { return with_markup(c.self, true, c.budget); }},
    {"escape", "", [](const Call& c) { return escape(c.self, c.budget); }},
    {"e", "", [](const Call& c) { return escape(c.self, c.budget); }},
    {"forceescape", "", [](const Call& c) { return escape(with_markup(c.self, false, c.budget), c.budget); }},
    {"int", "default base", to_integer},
    {"float", "default", to_float},
    {"abs", "", absolute},
    {"round", "precision method", rounded},
});

}  // namespace

const Builtin* find_filter(std::string_view name) {
  const Builtin* filter = find_builtin(kFilters, name);
  return filter != nullptr ? filter : find_sequence_filter(name);
}

}  // namespace trainer::jinja
