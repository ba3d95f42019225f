// The methods of Python's strings.
#include <array>

#include "trainer/chat/jinja/printing.h"
#include "trainer/tokenizer/unicode.h"

namespace trainer::jinja {
namespace {

const Text& text_of(const Call& c) { return *c.self.text(); }
Value part(const Call& c, std::string_view bytes) { return make_part(text_of(c), bytes, c.budget); }

// The methods of a string that is marked safe give such strings, and escape what they put into them.
Value finish(const Call& c, TextBuilder& out) {
  Text result = out.take();
  result.is_markup = text_of(c).is_markup;
  return make_text(std::move(result));
}

void insert(const Call& c, const Text& text, TextBuilder& out) {
  text_of(c).is_markup ? out.append_escaped(text) : out.append(text);
}

size_t find_last(std::string_view text, std::string_view wanted, Budget& budget) {
  for (size_t end = text.size(); end >= wanted.size(); --end) {
    budget.spend_steps(1 + wanted.size() / 256);
    if (text.substr(0, end).ends_with(wanted)) return end - wanted.size();
  }
  return kNowhere;
}

std::string_view separator_of(const Call& c) {
  const std::string& separator = c[0].as_text().bytes;
  if (separator.empty()) throw InputError(std::string(c.builtin.name) + " has an empty separator");
  c.budget.spend_bytes(text_of(c).bytes.size());
  return separator;
}

template <bool Left, bool Right>
Value strip(const Call& c) {
  const Text* letters = c.given(0) ? &c[0].as_text() : nullptr;
  const auto drops = [&](int32_t letter) {
    c.budget.spend_steps(1 + (letters != nullptr ? letters->length : 0));
    if (letters == nullptr) return is_space(letter);
    return !strip_left(letters->bytes, [&](int32_t other) { return other != letter; }).empty();
  };
  std::string_view rest = text_of(c).bytes;
  if (Left) rest = strip_left(rest, drops);
  if (Right) rest = strip_right(rest, drops);
  return rest.size() == text_of(c).bytes.size() ? c.self : part(c, rest);
}

template <bool FromRight>
Value split(const Call& c) {
  const bool at_spaces = c.given(0) == nullptr;
  const std::string_view separator = at_spaces ? "" : separator_of(c);
  const auto skip = [](std::string_view text, bool spaces) {
    const auto drops = [&](int32_t letter) { return is_space(letter) == spaces; };
    return FromRight ? strip_right(text, drops) : strip_left(text, drops);
  };
  std::string_view rest = text_of(c).bytes;
  if (at_spaces) c.budget.spend_steps(rest.size() / 4);
  Values pieces;
  for (int64_t cuts = c.integer(1, -1); cuts != 0; cuts -= cuts > 0 ? 1 : 0) {
    size_t size = 0;  // This is the size of the next piece.
    if (at_spaces) {
      rest = skip(rest, true);
      size = rest.size() - skip(rest, false).size();
      if (size == 0) break;
    } else {
      const size_t at = FromRight ? find_last(rest, separator, c.budget) : find_text(rest, separator);
      if (at == kNowhere) break;
      size = FromRight ? rest.size() - at - separator.size() : at;
    }
    pieces.push_back(part(c, rest.substr(FromRight ? rest.size() - size : 0, size)));
    FromRight ? rest.remove_suffix(size + separator.size()) : rest.remove_prefix(size + separator.size());
  }
  if (at_spaces) rest = skip(rest, true);
  if (!at_spaces || !rest.empty()) pieces.push_back(part(c, rest));
  if (FromRight) std::ranges::reverse(pieces);
  return make_sequence(std::move(pieces), c.budget);
}

Value split_lines(const Call& c) {
  Values lines;
  c.budget.spend_steps(text_of(c).length / 4);
  for (std::string_view rest = text_of(c).bytes; !rest.empty();)
    lines.push_back(part(c, take_line(rest, c.flag(0))));
  return make_sequence(std::move(lines), c.budget);
}

template <bool FromRight>
Value partition(const Call& c) {
  const std::string_view all = text_of(c).bytes;
  const std::string_view separator = separator_of(c);
  size_t at = FromRight ? find_last(all, separator, c.budget) : find_text(all, separator);
  const size_t size = at == kNowhere ? 0 : separator.size();
  if (at == kNowhere) at = FromRight ? 0 : all.size();
  return make_sequence(
      {part(c, all.substr(0, at)), part(c, all.substr(at, size)), part(c, all.substr(at + size))}, c.budget,
      Sequence::Kind::kTuple);
}

Value replace(const Call& c) {
  const std::string& old = c[0].as_text().bytes;
  const Text& fresh = c[1].as_text();
  TextBuilder out(c.budget);
  std::string_view rest = text_of(c).bytes;
  c.budget.spend_bytes(rest.size());
  const int64_t most = c.integer(2, -1);
  for (int64_t done = 0; done != most; ++done) {
    c.budget.spend_steps(1);
    size_t at = find_text(rest, old);
    // An empty string is found before each character, and at the end.
    if (old.empty() && done > 0) at = rest.empty() ? kNowhere : character_size(rest[0]);
    if (at == kNowhere) break;
    out.append(text_of(c), rest.substr(0, at));
    insert(c, fresh, out);
    rest.remove_prefix(at + old.size());
  }
  out.append(text_of(c), rest);
  return finish(c, out);
}

// Returns the part that the arguments `start` and `end` select, or nothing if they are out of order.
std::optional<std::string_view> window(const Call& c) {
  const Text& text = text_of(c);
  if (!c.given(1) && !c.given(2)) return text.bytes;
  const auto length = static_cast<int64_t>(text.length);
  const auto bound = [&](size_t index, int64_t fallback) {
    const int64_t given = c.given(index) ? c[index].as_integer() : fallback;
    return given < 0 ? std::max<int64_t>(given + length, 0) : given;
  };
  const int64_t start = bound(1, 0);
  const int64_t end = std::min(bound(2, length), length);
  if (start > end) return std::nullopt;
  return text.characters(start, end, c.budget);
}

template <bool AtEnd>
Value has_affix(const Call& c) {
  const std::optional<std::string_view> text = window(c);
  const bool is_tuple = c[0].sequence() != nullptr && c[0].sequence()->is_tuple();
  for (const Value& choice : is_tuple ? items_of(c[0], c.budget) : Values{c[0]}) {
    const std::string& affix = choice.as_text().bytes;
    c.budget.spend_steps(affix.size() / 256);
    if (text && (AtEnd ? text->ends_with(affix) : text->starts_with(affix))) return {true};
  }
  return {false};
}

template <bool AtEnd>
Value remove_affix(const Call& c) {
  const std::string_view all = text_of(c).bytes;
  const size_t size = c[0].as_text().bytes.size();
  return has_affix<AtEnd>(c).truth() ? part(c, all.substr(AtEnd ? 0 : size, all.size() - size)) : c.self;
}

template <bool FromRight, bool MustFind>
Value find(const Call& c) {
  const std::string& wanted = c[0].as_text().bytes;
  const std::string_view all = text_of(c).bytes;
  c.budget.spend_bytes(all.size());
  if (const std::optional<std::string_view> text = window(c)) {
    const size_t at = FromRight ? find_last(*text, wanted, c.budget) : find_text(*text, wanted);
    if (at != kNowhere)
      return {static_cast<int64_t>(count_characters(all.substr(0, text->data() + at - all.data())))};
  }
  if (MustFind) throw InputError("index finds no such text");
  return {-1};
}

Value count(const Call& c) {
  const std::string& wanted = c[0].as_text().bytes;
  std::optional<std::string_view> rest = window(c);
  if (!rest) return {0};
  c.budget.spend_bytes(rest->size());
  if (wanted.empty()) return {static_cast<int64_t>(count_characters(*rest)) + 1};
  for (int64_t found = 0;; ++found) {
    c.budget.spend_steps(1);
    const size_t at = find_text(*rest, wanted);
    if (at == kNowhere) return {found};
    rest->remove_prefix(at + wanted.size());
  }
}

Value join(const Call& c) {
  TextBuilder out(c.budget);
  const Values items = items_of(c[0], c.budget);
  for (const Value& item : items) {
    if (&item != items.data()) out.append(text_of(c));
    insert(c, (text_of(c).is_markup ? to_str(item, c.budget) : item).as_text(), out);
  }
  return finish(c, out);
}

template <Case Wanted>
Value with_case(const Call& c) {
  return make_text(change_case(text_of(c), Wanted, c.budget));
}

int64_t padding_of(const Call& c) {
  const auto length = static_cast<int64_t>(text_of(c).length);
  return std::max(c[0].as_integer(), length) - length;
}

Value pad(const Call& c, int64_t before) {
  if (c.find(1) && c[1].as_text().length != 1) throw InputError("the fill must be one character");
  const std::string_view fill = c.find(1) ? std::string_view(c[1].as_text().bytes) : " ";
  TextBuilder out(c.budget);
  out.append_repeated(fill, before);
  out.append(text_of(c));
  out.append_repeated(fill, padding_of(c) - before);
  return finish(c, out);
}

Value zero_fill(const Call& c) {
  const std::string_view all = text_of(c).bytes;
  const size_t sign = all.starts_with('-') || all.starts_with('+') ? 1 : 0;
  TextBuilder out(c.budget);
  out.append(text_of(c), all.substr(0, sign));
  out.append_repeated("0", padding_of(c));
  out.append(text_of(c), all.substr(sign));
  return finish(c, out);
}

bool is_alphanumeric(int32_t letter) { return is_alphabetic(letter) || is_digit(letter); }

template <bool (*Holds)(int32_t)>
Value holds_for_all(const Call& c) {
  c.budget.spend_steps(text_of(c).length);
  return {c.self.truth() && strip_left(text_of(c).bytes, Holds).empty()};
}

template <bool (*Wanted)(int32_t), bool (*Other)(int32_t)>
Value has_one_case(const Call& c) {
  c.budget.spend_steps(text_of(c).length);
  const auto has = [&](bool (*holds)(int32_t)) {
    return !strip_left(text_of(c).bytes, [&](int32_t letter) { return !holds(letter); }).empty();
  };
  return {has(Wanted) && !has(Other)};
}

constexpr auto kMethods = std::to_array<Builtin>({
    {"strip", "chars", strip<true, true>},
    {"lstrip", "chars", strip<true, false>},
    {"rstrip", "chars", strip<false, true>},
    {"split", "sep maxsplit", split<false>},
    {"rsplit", "sep maxsplit", split<true>},
    {"splitlines", "keepends", split_lines},
    {"partition", "sep", partition<false>},
    {"rpartition", "sep", partition<true>},
    {"startswith", "prefix start end", has_affix<false>},
    {"endswith", "suffix start end", has_affix<true>},
    {"removeprefix", "prefix", remove_affix<false>},
    {"removesuffix", "suffix", remove_affix<true>},
    {"replace", "old new count", replace},
    {"find", "sub start end", find<false, false>},
    {"rfind", "sub start end", find<true, false>},
    {"index", "sub start end", find<false, true>},
    {"rindex", "sub start end", find<true, true>},
    {"count", "sub start end", count},
    {"join", "iterable", join},
    {"format", "*", [](const Call& c) { return format_braces(text_of(c), c.arguments, c.budget); }},
    {"lower", "", with_case<Case::kLower>},
    {"upper", "", with_case<Case::kUpper>},
    {"capitalize", "", with_case<Case::kCapitalized>},
    {"title", "", with_case<Case::kTitle>},
    {"swapcase", "", with_case<Case::kSwapped>},
    {"ljust", "width fillchar", [](const Call& c) { return pad(c, 0); }},
    {"rjust", "width fillchar", [](const Call& c) { return pad(c, padding_of(c)); }},
    {"center", "width fillchar",
     [](const Call& c) { return pad(c, padding_of(c) / 2 + (padding_of(c) & c[0].as_integer() & 1)); }},
    {"zfill", "width", zero_fill},
    {"isspace", "", holds_for_all<is_space>},
    {"isalpha", "", holds_for_all<is_alphabetic>},
    {"isalnum", "", holds_for_all<is_alphanumeric>},
    {"isdigit", "", holds_for_all<is_digit>},
    {"isdecimal", "", holds_for_all<is_digit>},
    {"isnumeric", "", holds_for_all<is_digit>},
    {"islower", "", has_one_case<is_lower, is_upper>},
    {"isupper", "", has_one_case<is_upper, is_lower>},
});

}  // namespace

const Builtin* find_string_method(std::string_view name) { return find_builtin(kMethods, name); }

}  // namespace trainer::jinja
