#include "trainer/chat/jinja/operators.h"

#include <array>
#include <cmath>

#include "trainer/chat/jinja/printing.h"

namespace trainer::jinja {
namespace {

[[noreturn]] void refuse_overflow() { throw LimitError("a number needs over 64 bits, which is the limit"); }

int64_t integer_power(int64_t base, int64_t exponent) {
  int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1 && __builtin_mul_overflow(result, base, &result)) refuse_overflow();
    if (exponent > 1 && __builtin_mul_overflow(base, base, &base)) refuse_overflow();
  }
  return result;
}

int64_t integer_arithmetic(Operator sign, int64_t left, int64_t right) {
  if (sign == Operator::kPower) return integer_power(left, right);
  if (sign == Operator::kFloorDivide || sign == Operator::kModulo) {
    if (right == -1) return sign == Operator::kModulo ? 0 : integer_arithmetic(Operator::kSubtract, 0, left);
    // Python rounds a quotient down, and C++ towards zero.
    const bool differs = left % right != 0 && (left < 0) != (right < 0);
    if (sign == Operator::kModulo) return left % right + (differs ? right : 0);
    return left / right - (differs ? 1 : 0);
  }
  int64_t result = 0;
  if ((sign == Operator::kAdd && __builtin_add_overflow(left, right, &result)) ||
      (sign == Operator::kSubtract && __builtin_sub_overflow(left, right, &result)) ||
      (sign == Operator::kMultiply && __builtin_mul_overflow(left, right, &result))) {
    refuse_overflow();
  }
  return result;
}

double float_arithmetic(Operator sign, double left, double right) {
  if (sign == Operator::kAdd) return left + right;
  if (sign == Operator::kSubtract) return left - right;
  if (sign == Operator::kMultiply) return left * right;
  if (sign == Operator::kDivide) return left / right;
  if (sign == Operator::kPower) {
    const double power = std::pow(left, right);
    if (!std::isfinite(power)) throw InputError("a power has no finite, real value");
    return power;
  }
  double remainder = std::fmod(left, right);
  if (remainder != 0 && (remainder < 0) != (right < 0)) remainder += right;
  if (sign == Operator::kModulo) return std::copysign(remainder, right);
  return std::copysign(std::round((left - remainder) / right), left / right);
}

Value arithmetic(Operator sign, const Value& left, const Value& right) {
  const bool divides =
      sign == Operator::kDivide || sign == Operator::kFloorDivide || sign == Operator::kModulo;
  if (divides && !right.truth()) throw InputError("it divides by zero");
  if (left.is_integer() && right.is_integer() && sign != Operator::kDivide &&
      (sign != Operator::kPower || right.as_integer() >= 0)) {
    return {integer_arithmetic(sign, left.as_integer(), right.as_integer())};
  }
  return {float_arithmetic(sign, left.as_float(), right.as_float())};
}

Value add_texts(const Text& left, const Text& right, Budget& budget) {
  const bool is_markup = left.is_markup || right.is_markup;
  TextBuilder out(budget);
  for (const Text* text : {&left, &right}) is_markup ? out.append_escaped(*text) : out.append(*text);
  Text sum = out.take();
  sum.is_markup = is_markup;
  return make_text(std::move(sum));
}

// Returns the kind that adding or repeating the value gives, if it is a list or a tuple.
std::optional<Sequence::Kind> joinable_kind(const Value& value) {
  const Sequence* sequence = value.sequence();
  if (sequence == nullptr || sequence->kind >= Sequence::Kind::kRange) return std::nullopt;
  return sequence->is_tuple() ? Sequence::Kind::kTuple : Sequence::Kind::kList;
}

Value repeat(const Value& value, int64_t count, Budget& budget) {
  if (!value.truth()) return value;
  if (const Text* text = value.text()) {
    TextBuilder out(budget);
    for (int64_t i = 0; i < count; ++i) {
      budget.spend_steps(1);
      out.append(*text);
    }
    Text result = out.take();
    result.is_markup = text->is_markup;
    return make_text(std::move(result));
  }
  const Values& once = value.sequence()->items;
  Values items;
  for (int64_t i = 0; i < count; ++i) {
    budget.spend_bytes(once.size() * sizeof(Value));
    items.insert(items.end(), once.begin(), once.end());
  }
  return make_sequence(std::move(items), budget, *joinable_kind(value));
}

std::optional<Value> loop_attribute(Loop& loop, const Value& object, std::string_view name) {
  const auto index = static_cast<int64_t>(loop.index);
  if (name == "index0") return Value{index};
  if (name == "index") return Value{index + 1};
  if (name == "first") return Value{index == 0};
  if (name == "last") return Value{!loop.has(loop.index + 1)};
  if (name == "length") return Value{length_of(object)};
  if (name == "revindex") return Value{length_of(object) - index};
  if (name == "revindex0") return Value{length_of(object) - index - 1};
  if (name == "depth") return Value{loop.depth};
  if (name == "depth0") return Value{loop.depth - 1};
  if (name == "previtem" && index > 0) return loop.items[index - 1];
  if (name == "nextitem" && loop.has(loop.index + 1)) return loop.items[index + 1];
  return std::nullopt;
}

bool changes_object(const Value& object, std::string_view name) {
  static constexpr std::array<std::string_view, 5> kOfDicts = {"clear", "pop", "popitem", "setdefault",
                                                               "update"};
  static constexpr std::array<std::string_view, 8> kOfLists = {"append", "clear",  "extend",  "insert",
                                                               "pop",    "remove", "reverse", "sort"};
  if (object.dict() != nullptr) return std::ranges::count(kOfDicts, name) > 0;
  return joinable_kind(object) == Sequence::Kind::kList && std::ranges::count(kOfLists, name) > 0;
}

// Returns what Python's getattr does.
std::optional<Value> own_attribute(const Value& object, const Value& name, Budget& budget) {
  const std::string& key = name.text()->bytes;
  if (const Builtin* method = find_method(object, key)) return make_method(*method, object);
  if (changes_object(object, key)) return Value{Undefined{std::get<TextPointer>(name.data), true}};
  if (Loop* loop = object.pointer<Loop>()) return loop_attribute(*loop, object, key);
  if (object.is<Namespace*>()) {
    const Value* found = std::get<Namespace*>(object.data)->attributes.find(key, budget);
    if (found != nullptr && !key.starts_with('_')) return *found;  // The sandbox hides private names.
  }
  if (const Sequence* sequence = object.sequence()) {
    if (sequence->kind == Sequence::Kind::kCycler && key == "current")
      return sequence->items[sequence->position];
    if (sequence->kind == Sequence::Kind::kGroup && (key == "grouper" || key == "list"))
      return sequence->items[key == "list" ? 1 : 0];
  }
  return std::nullopt;
}

void check_defined(const Value& object, const Value& key) {
  if (!object.is<Undefined>()) return;
  object.refuse(key.text() != nullptr ? "asked for its " + key.text()->bytes.substr(0, 64) : "indexed");
}

bool has_index(const Value& object) {
  return object.text() != nullptr || (object.sequence() != nullptr && object.sequence()->has_index());
}

}  // namespace

int64_t truncate(double number) {
  if (!(std::abs(number) < 0x1p63)) refuse_overflow();
  return static_cast<int64_t>(number);
}

Value apply(Operator sign, const Value& left, const Value& right, Budget& budget) {
  switch (sign) {
    case Operator::kEqual:
    case Operator::kNotEqual:
      return {equal(left, right, budget) == (sign == Operator::kEqual)};
    case Operator::kLess:
    case Operator::kLessOrEqual:
      return {less(left, right, budget) || (sign == Operator::kLessOrEqual && equal(left, right, budget))};
    case Operator::kGreater:
    case Operator::kGreaterOrEqual:
      return apply(sign == Operator::kGreater ? Operator::kLess : Operator::kLessOrEqual, right, left,
                   budget);
    case Operator::kIn:
    case Operator::kNotIn:
      return {contains(right, left, budget) == (sign == Operator::kIn)};
    case Operator::kConcatenate: {
      TextBuilder out(budget);
      write_str(left, out);
      write_str(right, out);
      return make_text(out.take());
    }
    default:
      break;
  }
  if (left.is_number() && right.is_number()) return arithmetic(sign, left, right);
  if (sign == Operator::kAdd && left.text() && right.text())
    return add_texts(*left.text(), *right.text(), budget);
  if (sign == Operator::kAdd && joinable_kind(left) && joinable_kind(left) == joinable_kind(right)) {
    Values items = left.sequence()->items;
    items.insert(items.end(), right.sequence()->items.begin(), right.sequence()->items.end());
    return make_sequence(std::move(items), budget, *joinable_kind(left));
  }
  if (sign == Operator::kMultiply && left.is_integer()) {
    if (right.text() || joinable_kind(right)) return repeat(right, left.as_integer(), budget);
  } else if (sign == Operator::kMultiply && right.is_integer()) {
    if (left.text() || joinable_kind(left)) return repeat(left, right.as_integer(), budget);
  }
  if (sign == Operator::kModulo && left.text()) return format_percent(*left.text(), right, budget);
  static constexpr std::array kSigns = {"+", "-", "*", "/", "//", "%", "**"};
  const std::string used =
      std::string("joined by ") + kSigns.at(static_cast<size_t>(sign)) + " with one of type ";
  if (right.is<Undefined>()) right.refuse(used + std::string(left.type_name()));
  left.refuse(used + std::string(right.type_name()));
}

Value get_attribute(const Value& object, const Value& name, Budget& budget) {
  check_defined(object, name);
  const Text& key = name.as_text();
  if (std::optional<Value> found = own_attribute(object, name, budget)) return std::move(*found);
  const Value* item = object.dict() != nullptr ? object.dict()->find(key.bytes, budget) : nullptr;
  return item != nullptr ? *item : Value{Undefined{std::get<TextPointer>(name.data)}};
}

Value get_item(const Value& object, const Value& key, Budget& budget) {
  check_defined(object, key);
  if (const Dict* dict = object.dict()) {
    if (const Value* item = dict->find(key, budget)) return *item;
  } else if (key.is_integer() && has_index(object)) {
    const int64_t length = length_of(object);
    const int64_t index = key.as_integer() + (key.as_integer() < 0 ? length : 0);
    if (index < 0 || index >= length) return {};
    const Text* text = object.text();
    if (text == nullptr) return object.sequence()->items[index];
    return make_part(*text, text->characters(index, index + 1, budget), budget);
  }
  if (key.text() == nullptr) return {};
  return own_attribute(object, key, budget).value_or(Value{Undefined{std::get<TextPointer>(key.data)}});
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step,
                Budget& budget) {
  if (!has_index(object)) object.refuse("sliced");
  const int64_t length = length_of(object);
  const int64_t stride = step.is<None>() ? 1 : std::clamp(step.as_integer(), -length - 1, length + 1);
  if (stride == 0) throw InputError("the step of a slice is zero");
  const int64_t lowest = stride > 0 ? 0 : -1;
  const int64_t highest = lowest + length;
  const auto bound = [&](const Value& value, int64_t fallback) {
    if (value.is<None>()) return fallback;
    return std::clamp(value.as_integer() + (value.as_integer() < 0 ? length : 0), lowest, highest);
  };
  const int64_t first = bound(start, stride > 0 ? lowest : highest);
  const int64_t last = bound(stop, stride > 0 ? highest : lowest);
  const Text* text = object.text();
  if (text != nullptr && stride == 1)
    return make_part(*text, text->characters(first, std::max(first, last), budget), budget);

  const Values letters = text != nullptr ? items_of(object, budget) : Values{};
  const Values& all = text != nullptr ? letters : object.sequence()->items;
  Values items;
  for (int64_t i = first; stride > 0 ? i < last : i > last; i += stride) items.push_back(all[i]);
  if (text == nullptr) {
    return make_sequence(std::move(items), budget, joinable_kind(object).value_or(Sequence::Kind::kRange),
                         object.sequence()->source);
  }
  TextBuilder out(budget);
  for (const Value& letter : items) out.append(*letter.text());
  Text result = out.take();
  result.is_markup = text->is_markup;
  return make_text(std::move(result));
}

}  // namespace trainer::jinja
