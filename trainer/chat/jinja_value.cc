#include "trainer/chat/jinja_value.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/text.h"
#include "core/utf8.h"
#include "trainer/tokenizer/unicode.h"

namespace trainer::jinja {
namespace {

constexpr size_t kBaseSteps = 20'000'000;
constexpr size_t kBaseBytes = 128 * kMebibyte;
// Both limits grow by this much for each byte of the conversation. Some published templates loop over the
// characters of a message.
constexpr size_t kPerByte = 256;

using ListPointer = std::shared_ptr<const List>;

constexpr size_t kMaxBytes = 256 * kMebibyte;
constexpr int kMaxCompareDepth = 64;

// Unlike std::string_view::find, memmem takes linear time whatever the two texts are.
size_t find_text(std::string_view text, std::string_view part) {
  const void* found = ::memmem(text.data(), text.size(), part.data(), part.size());
  return found == nullptr ? std::string_view::npos : static_cast<const char*>(found) - text.data();
}

// Calls `take` with each piece of `text` between the separators, and whether it is the first.
template <typename Take>
void for_each_piece(std::string_view text, std::string_view separator, Budget& budget, const Take& take) {
  for (bool first = true;; first = false) {
    budget.spend_steps(1);
    const size_t at = find_text(text, separator);
    take(text.substr(0, at), first);
    if (at == std::string_view::npos) return;
    text.remove_prefix(at + separator.size());
  }
}

// Returns the offset of each character, and then that of the text's end.
std::vector<size_t> character_offsets(std::string_view text, Budget& budget) {
  budget.spend_bytes(text.size() * sizeof(size_t));
  std::vector<size_t> offsets;
  offsets.reserve(text.size() + 1);
  for (size_t at = 0; at < text.size(); at += character_size(text[at])) offsets.push_back(at);
  offsets.push_back(text.size());
  return offsets;
}

int64_t length_of(const Value& value, Budget& budget) {
  if (value.fields() != nullptr) return std::ssize(*value.fields());
  if (!value.is<std::string>()) return std::ssize(*value.items(budget));
  return std::ranges::count_if(value.string(), [](char byte) { return !is_continuation(byte); });
}

Value strip(const std::string& name, std::string_view text, const List& arguments, Budget& budget) {
  const ListPointer chosen = arguments.empty() ? nullptr : arguments[0].items(budget);
  const auto drops = [&](int32_t code_point) {
    budget.spend_steps(chosen ? chosen->size() : 1);
    // Python also counts the four ASCII separators as white space.
    if (!chosen)
      return code_point >= 0 && (is_white_space(code_point) || (code_point >= 0x1c && code_point <= 0x1f));
    return std::ranges::any_of(
        *chosen, [&](const Value& item) { return first_code_point(item.string()) == code_point; });
  };
  if (name != "rstrip") text = strip_left(text, drops);
  if (name != "lstrip") text = strip_right(text, drops);
  return {std::string(text)};
}

Value split(std::string_view text, std::string_view separator, Budget& budget) {
  List parts;
  for_each_piece(text, separator, budget, [&](std::string_view piece, bool /*first*/) {
    budget.spend_bytes(sizeof(Value) + piece.size());
    parts.push_back({std::string(piece)});
  });
  return Value::list(std::move(parts));
}

Value replace(std::string_view text, std::string_view from, std::string_view to, Budget& budget) {
  std::string result;
  for_each_piece(text, from, budget, [&](std::string_view piece, bool first) {
    if (!first) append(result, to, budget);
    append(result, piece, budget);
  });
  return {std::move(result)};
}

Value join(const List& items, const std::string& separator, Budget& budget) {
  budget.spend_steps(items.size());
  std::string result;
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0) append(result, separator, budget);
    append(result, items[i].text(), budget);
  }
  return {std::move(result)};
}

Value concatenate(std::string left, std::string_view right, Budget& budget) {
  append(left, right, budget);
  return {std::move(left)};
}

}  // namespace

Budget::Budget(size_t conversation_bytes)
    : max_steps_(kBaseSteps + kPerByte * conversation_bytes),
      max_bytes_(kBaseBytes + kPerByte * conversation_bytes) {}

void Budget::refuse_steps() const {
  throw InputError(fmt::format("it takes over {} steps, which is the limit for a conversation of this size",
                               with_commas(static_cast<int64_t>(max_steps_))));
}

void Budget::refuse_bytes() const {
  throw InputError(
      fmt::format("it handles over {} of text and lists, which is the limit for a conversation of this size",
                  byte_size(static_cast<int64_t>(max_bytes_))));
}

void unsupported(const std::string& what) {
  throw InputError(fmt::format("it uses {}, which is not supported", what));
}

void append(std::string& text, std::string_view more, Budget& budget) {
  budget.spend_bytes(more.size());
  if (text.size() + more.size() > kMaxBytes) unsupported("a text of over 256 MiB");
  text += more;
}

Fields* Value::fields() const {
  const auto* pointer = std::get_if<std::shared_ptr<Fields>>(&data);
  return pointer == nullptr ? nullptr : pointer->get();
}

int64_t Value::number() const {
  if (is<bool>()) return std::get<bool>(data) ? 1 : 0;
  if (!is<int64_t>()) unsupported("something else where a number belongs");
  return std::get<int64_t>(data);
}

const std::string& Value::string() const {
  if (!is<std::string>()) unsupported("something else where a string belongs");
  return std::get<std::string>(data);
}

ListPointer Value::items(Budget& budget) const {
  if (is<ListPointer>()) return std::get<ListPointer>(data);
  budget.spend_bytes(copied_bytes() * sizeof(Value));
  List characters;
  for (std::string_view rest = is<Undefined>() ? std::string_view() : string(); !rest.empty();) {
    characters.push_back({std::string(rest.substr(0, character_size(rest[0])))});
    rest.remove_prefix(characters.back().string().size());
  }
  return std::make_shared<const List>(std::move(characters));
}

std::string Value::text() const {
  if (is<Undefined>()) return "";
  if (is<None>()) return "None";
  if (is<bool>()) return truth() ? "True" : "False";
  return is<int64_t>() ? std::to_string(number()) : string();
}

bool Value::truth() const {
  if (is<Undefined>() || is<None>()) return false;
  if (is<std::string>()) return !string().empty();
  if (is<ListPointer>()) return !std::get<ListPointer>(data)->empty();
  return fields() != nullptr ? !fields()->empty() : number() != 0;
}

bool Value::equals(const Value& other, Budget& budget, int depth) const {
  if (depth > kMaxCompareDepth) unsupported("a comparison of lists nested over 64 deep");
  budget.spend_steps(1);
  if ((is<bool>() || is<int64_t>()) && (other.is<bool>() || other.is<int64_t>()))
    return number() == other.number();
  if (data.index() != other.data.index()) return false;
  if (is<std::string>()) {
    budget.spend_bytes(std::min(copied_bytes(), other.copied_bytes()));
    return string() == other.string();
  }
  const auto same = [&](const Value& a, const Value& b) { return a.equals(b, budget, depth + 1); };
  if (is<ListPointer>()) return std::ranges::equal(*items(budget), *other.items(budget), same);
  if (fields() == nullptr) return true;
  return std::ranges::equal(*fields(), *other.fields(), [&](const auto& a, const auto& b) {
    return a.first == b.first && same(a.second, b.second);
  });
}

bool Value::contains(const Value& item, Budget& budget) const {
  if (is<std::string>()) return find_text(string(), item.string()) != std::string_view::npos;
  if (fields() != nullptr) return fields()->contains(item.text());
  return std::ranges::any_of(*items(budget), [&](const Value& own) { return own.equals(item, budget); });
}

Value Value::at(const Value& key, Budget& budget) const {
  if (is<Undefined>())
    throw InputError(fmt::format("it reads {} of something undefined", excerpt(key.text())));
  if (fields() != nullptr) {
    const auto found = fields()->find(key.text());
    return found == fields()->end() ? Value{} : found->second;
  }
  if (!key.is<int64_t>()) return {};
  const int64_t size = length_of(*this, budget);
  const int64_t index = key.number() + (key.number() < 0 ? size : 0);
  if (index < 0 || index >= size) return {};
  return is<std::string>() ? slice({index}, {index + 1}, {None{}}, budget) : (*items(budget))[index];
}

Value Value::slice(const Value& start, const Value& stop, const Value& step, Budget& budget) const {
  const int64_t stride = step.is<None>() ? 1 : step.number();
  if (stride == 0) unsupported("a slice with step 0");
  const auto for_each_index = [&](int64_t size, const auto& take) {
    const int64_t low = stride > 0 ? 0 : -1;
    const auto bound = [&](const Value& value, bool is_low) {
      if (value.is<None>()) return is_low ? low : low + size;
      return std::clamp(value.number() + (value.number() < 0 ? size : 0), low, low + size);
    };
    const int64_t end = bound(stop, stride < 0);
    for (int64_t i = bound(start, stride > 0); stride > 0 ? i < end : i > end; i += stride) take(i);
  };
  if (is<std::string>()) {
    const std::vector<size_t> offsets = character_offsets(string(), budget);
    std::string part;
    for_each_index(std::ssize(offsets) - 1,
                   [&](int64_t i) { part.append(string(), offsets[i], offsets[i + 1] - offsets[i]); });
    return {std::move(part)};
  }
  const ListPointer all = items(budget);
  List part;
  for_each_index(std::ssize(*all), [&](int64_t i) {
    budget.spend_bytes(sizeof(Value) + (*all)[i].copied_bytes());
    part.push_back((*all)[i]);
  });
  return list(std::move(part));
}

Value combine(const std::string& sign, const Value& left, const Value& right, Budget& budget) {
  if (sign == "==" || sign == "!=") return {left.equals(right, budget) == (sign == "==")};
  if (sign == "in" || sign == "not") return {right.contains(left, budget) == (sign == "in")};
  if (sign == "~") return concatenate(left.text(), right.text(), budget);
  if (sign == "+" && left.is<std::string>()) return concatenate(left.string(), right.string(), budget);
  const int64_t a = left.number();
  const int64_t b = right.number();
  if (sign[0] == '<') return {a < b || (sign == "<=" && a == b)};
  if (sign[0] == '>') return {a > b || (sign == ">=" && a == b)};
  if (std::max(std::abs(a), std::abs(b)) > INT32_MAX) unsupported("a number past 32 bits");
  if (sign == "%" && b > 0) return {(a % b + b) % b};
  if (sign == "*") return {a * b};
  if (sign != "+" && sign != "-") unsupported("the operator " + sign);
  return {sign == "+" ? a + b : a - b};
}

Value transform(const std::string& name, const Value& value, const List& arguments, Budget& budget) {
  const size_t count = arguments.size();
  if (name == "trim" || name == "strip" || name == "lstrip" || name == "rstrip")
    return strip(name, value.text(), arguments, budget);
  if (name == "length" || name == "count") return {length_of(value, budget)};
  if (name == "string") return {value.text()};
  if (name == "list") return {value.items(budget)};
  if (name == "first" || name == "last") return value.at({int64_t{name == "first" ? 0 : -1}}, budget);
  if (name == "default" && count == 1) return value.is<Undefined>() ? arguments[0] : value;
  if (name == "get" && count > 0) {
    if (value.contains(arguments[0], budget)) return value.at(arguments[0], budget);
    return count > 1 ? arguments[1] : Value{None{}};
  }
  if (name == "startswith" && count == 1) return {value.string().starts_with(arguments[0].string())};
  if (name == "endswith" && count == 1) return {value.string().ends_with(arguments[0].string())};
  if (name == "split" && count == 1 && arguments[0].truth())
    return split(value.string(), arguments[0].string(), budget);
  if (name == "replace" && count == 2 && arguments[0].truth())
    return replace(value.string(), arguments[0].string(), arguments[1].string(), budget);
  if (name != "join" || value.is<std::string>()) unsupported("the filter or method " + name);
  return join(*value.items(budget), count > 0 ? arguments[0].text() : "", budget);
}

bool passes(const std::string& name, const Value& value) {
  if (name == "defined" || name == "undefined") return value.is<Undefined>() == (name == "undefined");
  if (name == "none") return value.is<None>();
  if (name == "string") return value.is<std::string>();
  if (name == "mapping") return value.fields() != nullptr;
  if (name == "true" || name == "false") return value.is<bool>() && value.truth() == (name == "true");
  if (name != "iterable" && name != "sequence") unsupported("the test " + name);
  return !value.is<None>() && !value.is<bool>() && !value.is<int64_t>();
}

}  // namespace trainer::jinja
