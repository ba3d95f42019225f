// Python's two ways of filling in a pattern: the operator % and str.format.
#include <fmt/format.h>

#include <cmath>

#include "core/text.h"
#include "core/utf8.h"
#include "trainer/chat/jinja/operators.h"
#include "trainer/chat/jinja/printing.h"

namespace trainer::jinja {
namespace {

constexpr std::string_view kDigits = "0123456789";

struct Spec {
  std::string_view fill = " ";
  char align = '\0';
  std::string sign;
  bool pads_with_zeros = false;
  int64_t width = 0;
  std::optional<int64_t> precision;
  char type = '\0';
};

bool is_one_of(char letter, std::string_view letters) { return letters.find(letter) != kNowhere; }

std::string_view take_any_of(std::string_view& rest, std::string_view letters) {
  const std::string_view taken = rest.substr(0, rest.find_first_not_of(letters));
  rest.remove_prefix(taken.size());
  return taken;
}

void take_sizes(std::string_view& rest, Spec& spec) {
  const auto take_number = [&] {
    const std::string_view digits = take_any_of(rest, kDigits);
    if (digits.size() > 4)
      throw LimitError("a format's width or precision is over 9,999, which is the limit");
    return parse_integer(digits).value_or(0);
  };
  spec.width = take_number();
  if (!rest.starts_with('.')) return;
  rest.remove_prefix(1);
  spec.precision = take_number();
}

void write_padded(const Text& text, const Spec& spec, TextBuilder& out) {
  const auto length = std::min(spec.precision.value_or(INT64_MAX), static_cast<int64_t>(text.length));
  const int64_t padding = std::max<int64_t>(spec.width - length, 0);
  int64_t before = spec.align == '>' ? padding : 0;
  if (spec.align == '^') before = padding / 2;
  out.append_repeated(spec.fill, before);
  out.append(text, text.characters(0, length, out.budget()));
  out.append_repeated(spec.fill, padding - before);
}

void write_number(const Value& value, Spec spec, TextBuilder& out) {
  out.budget().spend_steps(10 + spec.precision.value_or(0));
  std::string text;
  if (is_one_of(spec.type, "eEfFgG")) {
    text = fmt::format(
        fmt::runtime(fmt::format("{{:{}.{}{}}}", spec.sign, spec.precision.value_or(6), spec.type)),
        value.as_float());
  } else if (is_one_of(spec.type, "dxXob") && !spec.precision) {
    text = fmt::format(fmt::runtime(fmt::format("{{:{}{}}}", spec.sign, spec.type)), value.as_integer());
  } else if (spec.type == '\0' && !spec.precision) {
    text = to_str(value, out.budget()).text()->bytes;
    if (!text.starts_with('-')) text.insert(0, spec.sign);
  } else {
    unsupported("this format of a number");
  }
  if (spec.pads_with_zeros && spec.align == '\0' && spec.width > std::ssize(text))
    text.insert(is_one_of(text[0], "+- ") ? 1 : 0, spec.width - text.size(), '0');
  if (spec.align == '\0') spec.align = '>';
  spec.precision.reset();
  write_padded(*make_text(text, out.budget()).text(), spec, out);
}

Value repr_of(const Value& value, Budget& budget) {
  TextBuilder out(budget);
  write_repr(value, out);
  return make_text(out.take());
}

// `rest` follows a "%" and its key.
void write_conversion(std::string_view& rest, const Value& value, TextBuilder& out) {
  const std::string_view flags = take_any_of(rest, "-+ 0");
  Spec spec{.align = is_one_of('-', flags) ? '<' : '\0', .pads_with_zeros = is_one_of('0', flags)};
  if (is_one_of(' ', flags)) spec.sign = " ";
  if (is_one_of('+', flags)) spec.sign = "+";
  take_sizes(rest, spec);
  if (rest.empty() || !is_one_of(rest[0], "srdieEfFgGxXo")) unsupported("the format " + excerpt(rest));
  spec.type = rest[0] == 'i' ? 'd' : rest[0];
  rest.remove_prefix(1);
  if (spec.type == 's' || spec.type == 'r') {
    if (spec.align == '\0') spec.align = '>';
    return write_padded(*(spec.type == 's' ? to_str : repr_of)(value, out.budget()).text(), spec, out);
  }
  write_number(spec.type == 'd' && value.is<double>() ? Value{truncate(value.as_float())} : value, spec, out);
}

// `rest` is what follows the colon of a field.
void write_field(std::string_view rest, const Value& value, TextBuilder& out) {
  if (rest.empty()) return write_str(value, out);
  Spec spec;
  if (const size_t size = character_size(rest[0]); size < rest.size() && is_one_of(rest[size], "<>^")) {
    spec.fill = rest.substr(0, size);
    rest.remove_prefix(size);
  }
  if (is_one_of(rest[0], "<>^")) spec.align = take_any_of(rest, "<>^")[0];
  spec.sign = take_any_of(rest, "+ ").substr(0, 1);
  spec.pads_with_zeros = rest.starts_with('0');
  if (spec.pads_with_zeros && spec.fill == " ") spec.fill = "0";
  take_sizes(rest, spec);
  if (rest.size() > 1) unsupported("the format " + excerpt(rest));
  spec.type = rest.empty() ? '\0' : rest[0];
  if (value.is_number()) return write_number(value.is<bool>() ? Value{value.as_integer()} : value, spec, out);
  if (spec.type != '\0' && spec.type != 's') value.refuse("formatted as a number");
  write_padded(value.as_text(), spec, out);
}

// Looks up a field such as "", "0", "name" or "name.attribute[key]".
Value find_field(std::string_view field, const Arguments& arguments, size_t& next, Budget& budget) {
  const auto take_name = [&](const char* ends) {
    const std::string_view name = field.substr(0, field.find_first_of(ends));
    field.remove_prefix(name.size());
    return name;
  };
  const std::string_view name = take_name(".[");
  const std::optional<int64_t> number = name.empty() ? static_cast<int64_t>(next++) : parse_integer(name);
  const Value* found = arguments.find(name);
  if (number && *number >= 0 && *number < std::ssize(arguments.positional))
    found = &arguments.positional[*number];
  if (found == nullptr) throw InputError("format has no argument for the field " + excerpt(name));
  Value value = *found;
  while (!field.empty()) {
    const bool is_attribute = field[0] == '.';
    field.remove_prefix(character_size(field[0]));
    const std::string_view key = take_name(is_attribute ? ".[" : "]");
    if (field.starts_with(']')) field.remove_prefix(1);
    const std::optional<int64_t> index = parse_integer(key);
    value = is_attribute ? get_attribute(value, make_text(key, budget), budget)
                         : get_item(value, index ? Value{*index} : make_text(key, budget), budget);
  }
  return value;
}

}  // namespace

Value format_percent(const Text& pattern, const Value& values, Budget& budget) {
  if (pattern.is_markup) unsupported("% on a string that is marked safe");
  const Sequence* sequence = values.sequence();
  const bool is_tuple = sequence != nullptr && sequence->is_tuple();
  const Values items = is_tuple ? items_of(values, budget) : Values{values};
  size_t next = 0;
  TextBuilder out(budget);
  for (std::string_view rest = pattern.bytes;;) {
    budget.spend_steps(1);
    const size_t at = rest.find('%');
    out.append(pattern, rest.substr(0, at));
    if (at == kNowhere) break;
    rest.remove_prefix(at + 1);
    if (rest.starts_with('%')) {
      out.append("%");
      rest.remove_prefix(1);
    } else if (const size_t end = rest.starts_with('(') ? rest.find(')') : 0; end > 0 && end < rest.size()) {
      const Value* value = values.dict() ? values.dict()->find(rest.substr(1, end - 1), budget) : nullptr;
      if (value == nullptr) throw InputError("a format lacks the key " + excerpt(rest.substr(1, end - 1)));
      rest.remove_prefix(end + 1);
      write_conversion(rest, *value, out);
    } else {
      if (next == items.size()) throw InputError("a format has too few values");
      write_conversion(rest, items[next++], out);
    }
  }
  // Python lets anything with items by key go unused.
  const bool has_keys = values.dict() != nullptr || values.is<Undefined>() ||
                        (sequence != nullptr && sequence->has_index() && !is_tuple);
  if (next < items.size() && !has_keys) throw InputError("a format has too many values");
  return make_text(out.take());
}

Value format_braces(const Text& pattern, const Arguments& arguments, Budget& budget) {
  if (pattern.is_markup) unsupported("format on a string that is marked safe");
  size_t next = 0;
  TextBuilder out(budget);
  for (std::string_view rest = pattern.bytes;;) {
    budget.spend_steps(1 + arguments.named.size());
    const size_t at = rest.find_first_of("{}");
    out.append(pattern, rest.substr(0, at));
    if (at == kNowhere) return make_text(out.take());
    rest.remove_prefix(at);
    if (rest.starts_with("{{") || rest.starts_with("}}")) {
      out.append(rest.substr(0, 1));
      rest.remove_prefix(2);
      continue;
    }
    const size_t end = rest.find('}');
    if (end == 0 || end == kNowhere) throw InputError("a format has a brace without a partner");
    budget.spend_bytes(end);
    std::string_view field = rest.substr(1, end - 1);
    rest.remove_prefix(end + 1);
    const size_t colon = field.find(':');
    const std::string_view spec = colon == kNowhere ? "" : field.substr(colon + 1);
    field = field.substr(0, colon);
    Value value = find_field(field.substr(0, field.find('!')), arguments, next, budget);
    if (field.ends_with("!r")) value = repr_of(value, budget);
    if (field.ends_with("!s")) value = to_str(value, budget);
    write_field(spec, value, out);
  }
}

}  // namespace trainer::jinja
