#include "trainer/tokenizer/jinja_value.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/arithmetic.h"
#include "core/error.h"
#include "trainer/tokenizer/unicode.h"

namespace trainer::jinja {
namespace {

using ListPointer = std::shared_ptr<const List>;

constexpr size_t kMaxBytes = 256 * kMebibyte;

Value strip(const std::string& name, std::string_view text, const List& arguments) {
  const auto drops = [&](int32_t code_point) {
    // Python also counts the four ASCII separators as white space.
    if (arguments.empty())
      return code_point >= 0 && (is_white_space(code_point) || (code_point >= 0x1c && code_point <= 0x1f));
    return std::ranges::any_of(*arguments[0].items(), [&](const Value& item) {
      return first_code_point(item.string()) == code_point;
    });
  };
  if (name != "rstrip") text = strip_left(text, drops);
  if (name != "lstrip") text = strip_right(text, drops);
  return {std::string(text)};
}

Value split(std::string_view text, std::string_view separator) {
  List parts;
  for (size_t at = text.find(separator); at != std::string_view::npos; at = text.find(separator)) {
    parts.push_back({std::string(text.substr(0, at))});
    text.remove_prefix(at + separator.size());
  }
  parts.push_back({std::string(text)});
  return Value::list(std::move(parts));
}

Value join(const std::string& left, const std::string& right) {
  if (left.size() + right.size() > kMaxBytes) unsupported("a text of over 256 MiB");
  return {left + right};
}

}  // namespace

void unsupported(const std::string& what) {
  throw InputError(fmt::format("it uses {}, which is not supported", what));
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

ListPointer Value::items() const {
  if (is<ListPointer>()) return std::get<ListPointer>(data);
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
  if (is<ListPointer>()) return !items()->empty();
  return fields() != nullptr ? !fields()->empty() : number() != 0;
}

bool Value::equals(const Value& other) const {
  if ((is<bool>() || is<int64_t>()) && (other.is<bool>() || other.is<int64_t>()))
    return number() == other.number();
  if (data.index() != other.data.index()) return false;
  if (is<std::string>()) return string() == other.string();
  if (is<ListPointer>()) return std::ranges::equal(*items(), *other.items(), &Value::equals);
  if (fields() == nullptr) return true;
  return std::ranges::equal(*fields(), *other.fields(), [](const auto& a, const auto& b) {
    return a.first == b.first && a.second.equals(b.second);
  });
}

bool Value::contains(const Value& item) const {
  if (is<std::string>()) return string().find(item.string()) != std::string::npos;
  if (fields() != nullptr) return fields()->contains(item.text());
  return std::ranges::any_of(*items(), [&](const Value& own) { return own.equals(item); });
}

Value Value::at(const Value& key) const {
  if (is<Undefined>())
    throw InputError(fmt::format("it reads {} of something undefined", excerpt(key.text())));
  if (fields() != nullptr) {
    const auto found = fields()->find(key.text());
    return found == fields()->end() ? Value{} : found->second;
  }
  if (!key.is<int64_t>()) return {};
  const ListPointer all = items();
  const int64_t index = key.number() + (key.number() < 0 ? std::ssize(*all) : 0);
  return index >= 0 && index < std::ssize(*all) ? (*all)[index] : Value{};
}

Value Value::slice(const Value& start, const Value& stop, const Value& step) const {
  const ListPointer all = items();
  const int64_t size = std::ssize(*all);
  const int64_t stride = step.is<None>() ? 1 : step.number();
  if (stride == 0) unsupported("a slice with step 0");
  const int64_t low = stride > 0 ? 0 : -1;
  const auto bound = [&](const Value& value, bool is_low) {
    if (value.is<None>()) return is_low ? low : low + size;
    return std::clamp(value.number() + (value.number() < 0 ? size : 0), low, low + size);
  };
  List part;
  const int64_t end = bound(stop, stride < 0);
  for (int64_t i = bound(start, stride > 0); stride > 0 ? i < end : i > end; i += stride)
    part.push_back((*all)[i]);
  return is<std::string>() ? transform("join", list(std::move(part)), {}) : list(std::move(part));
}

Value combine(const std::string& sign, const Value& left, const Value& right) {
  if (sign == "==" || sign == "!=") return {left.equals(right) == (sign == "==")};
  if (sign == "in" || sign == "not") return {right.contains(left) == (sign == "in")};
  if (sign == "~") return join(left.text(), right.text());
  if (sign == "+" && left.is<std::string>()) return join(left.string(), right.string());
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

Value transform(const std::string& name, const Value& value, const List& arguments) {
  const size_t count = arguments.size();
  if (name == "trim" || name == "strip" || name == "lstrip" || name == "rstrip")
    return strip(name, value.text(), arguments);
  if (name == "length" || name == "count") {
    return {value.fields() != nullptr ? std::ssize(*value.fields()) : std::ssize(*value.items())};
  }
  if (name == "string") return {value.text()};
  if (name == "list") return {value.items()};
  if (name == "first" || name == "last") return value.at({int64_t{name == "first" ? 0 : -1}});
  if (name == "default" && count == 1) return value.is<Undefined>() ? arguments[0] : value;
  if (name == "get" && count > 0) {
    if (value.contains(arguments[0])) return value.at(arguments[0]);
    return count > 1 ? arguments[1] : Value{None{}};
  }
  if (name == "startswith" && count == 1) return {value.string().starts_with(arguments[0].string())};
  if (name == "endswith" && count == 1) return {value.string().ends_with(arguments[0].string())};
  if (name == "split" && count == 1 && arguments[0].truth())
    return split(value.string(), arguments[0].string());
  std::string text;
  if (name == "replace" && count == 2 && arguments[0].truth()) {
    append_replaced(value.string(), arguments[0].string(), arguments[1].string(), text);
  } else if (name == "join" && !value.is<std::string>()) {
    const ListPointer all = value.items();
    for (size_t i = 0; i < all->size(); ++i)
      text += (i > 0 && count > 0 ? arguments[0].text() : "") + (*all)[i].text();
  } else {
    unsupported("the filter or method " + name);
  }
  return {std::move(text)};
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
