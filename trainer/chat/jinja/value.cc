#include "trainer/chat/jinja/value.h"

#include <array>

#include "core/utf8.h"

namespace trainer::jinja {
namespace {

constexpr int kMaxNesting = 64;

int nesting_around(int inner) {
  if (inner >= kMaxNesting) throw LimitError("it nests lists and dicts over 64 deep, which is the limit");
  return inner + 1;
}

bool are_comparable(const Sequence& left, const Sequence& right) {
  return left.has_length() && (left.kind == right.kind || (left.is_tuple() && right.is_tuple()));
}

}  // namespace

int64_t Value::as_integer() const {
  if (is<bool>()) return std::get<bool>(data) ? 1 : 0;
  if (!is<int64_t>()) refuse("used as an integer");
  return std::get<int64_t>(data);
}

double Value::as_float() const {
  if (!is_number()) refuse("used as a number");
  return is<double>() ? std::get<double>(data) : static_cast<double>(as_integer());
}

const Text& Value::as_text() const {
  if (text() == nullptr) refuse("used as a string");
  return *text();
}

bool Value::truth() const {
  if (is<bool>()) return std::get<bool>(data);
  if (is<Undefined>() || is<None>()) return false;
  if (is_number()) return as_float() != 0;
  if (const Text* own = text()) return !own->bytes.empty();
  if (const Sequence* own = sequence()) return !own->has_length() || !own->items.empty();
  return dict() == nullptr || !dict()->entries.empty();
}

std::string_view Value::type_name() const {
  static constexpr std::array kTypes = {"Undefined", "None", "bool",     "int",  "float",    "str",
                                        "",          "dict", "function", "loop", "namespace"};
  static constexpr std::array kSequences = {"list",      "tuple",     "tuple", "range",
                                            "dict view", "generator", "cycler"};
  return sequence() != nullptr ? kSequences.at(static_cast<size_t>(sequence()->kind))
                               : kTypes.at(data.index());
}

void Value::refuse(std::string_view used) const {
  if (const auto* undefined = std::get_if<Undefined>(&data)) {
    const std::string name = undefined->name ? excerpt(undefined->name->bytes) : "a value";
    if (undefined->is_forbidden)
      throw InputError("the method " + name + " changes its object, which transformers forbids too");
    throw InputError(name + " is undefined, so it cannot be " + std::string(used));
  }
  throw InputError("a value of type " + std::string(type_name()) + " cannot be " + std::string(used));
}

const Value* Dict::find(std::string_view key, Budget& budget) const {
  budget.spend_steps(entries.size() * (1 + key.size() / 64) / 4);
  for (const auto& [own, value] : entries) {
    if (own.text() != nullptr && own.text()->bytes == key) return &value;
  }
  return nullptr;
}

const Value* Dict::find(const Value& key, Budget& budget) const {
  if (key.text() != nullptr) return find(key.text()->bytes, budget);
  for (const auto& [own, value] : entries) {
    if (equal(own, key, budget)) return &value;
  }
  return nullptr;
}

Value make_text(Text text) { return {std::make_shared<const Text>(std::move(text))}; }

Value make_text(std::string_view bytes, Budget& budget, Origin origin) {
  TextBuilder out(budget);
  out.append(bytes, origin);
  return make_text(out.take());
}

Value make_part(const Text& text, std::string_view part, Budget& budget) {
  TextBuilder out(budget);
  out.append(text, part);
  Text result = out.take();
  result.is_markup = text.is_markup;
  return make_text(std::move(result));
}

Value make_sequence(Values items, Budget& budget, Sequence::Kind kind, int32_t source) {
  budget.spend_bytes(sizeof(Sequence) + items.size() * sizeof(Value));
  int inner = 0;
  for (const Value& item : items) inner = std::max(inner, nesting_of(item));
  return {std::make_shared<const Sequence>(Sequence{std::move(items), kind, source, nesting_around(inner)})};
}

Value make_dict(Entries entries, Budget& budget, int32_t source) {
  budget.spend_bytes(sizeof(Dict) + entries.size() * 2 * sizeof(Value));
  int inner = 0;
  for (const auto& [key, value] : entries) inner = std::max({inner, nesting_of(key), nesting_of(value)});
  return {std::make_shared<const Dict>(Dict{std::move(entries), source, nesting_around(inner)})};
}

Value make_method(const Builtin& builtin, Value self) {
  const int nesting = nesting_of(self) + 1;
  return {std::make_shared<const Callable>(
      Callable{.builtin = &builtin, .self = std::move(self), .nesting = nesting})};
}

void set_entry(Entries& entries, Value key, Value value, Budget& budget) {
  check_hashable(key, budget);
  for (auto& entry : entries) {
    if (!equal(entry.first, key, budget)) continue;
    entry.second = std::move(value);
    return;
  }
  budget.spend_bytes(2 * sizeof(Value));
  entries.emplace_back(std::move(key), std::move(value));
}

int nesting_of(const Value& value) {
  if (const Sequence* sequence = value.sequence()) return sequence->nesting;
  if (const Dict* dict = value.dict()) return dict->nesting;
  if (const auto* callable = value.pointer<const Callable>()) return callable->nesting;
  const Loop* loop = value.pointer<Loop>();
  if (loop != nullptr) nesting_around(loop->nesting);
  return loop == nullptr ? 0 : loop->nesting;
}

Values items_of(const Value& value, Budget& budget) {
  Values items;
  if (const Sequence* sequence = value.sequence(); sequence && sequence->kind != Sequence::Kind::kCycler) {
    items.assign(sequence->items.begin() + static_cast<ptrdiff_t>(sequence->position), sequence->items.end());
    if (sequence->kind == Sequence::Kind::kGenerator) sequence->position = sequence->items.size();
  } else if (const Dict* dict = value.dict()) {
    for (const auto& entry : dict->entries) items.push_back(entry.first);
  } else if (const Text* text = value.text()) {
    budget.spend_bytes(text->length * sizeof(Value));
    for (std::string_view rest = text->bytes; !rest.empty(); rest.remove_prefix(character_size(rest[0]))) {
      TextBuilder letter(budget);
      letter.append(*text, rest.substr(0, character_size(rest[0])));
      items.push_back(make_text(letter.take()));
    }
  } else if (!value.is<Undefined>()) {
    value.refuse("looped over");
  }
  budget.spend_steps(items.size());
  return items;
}

int64_t length_of(const Value& value) {
  if (const Text* text = value.text()) return static_cast<int64_t>(text->length);
  if (const Dict* dict = value.dict()) return std::ssize(dict->entries);
  if (value.sequence() != nullptr && value.sequence()->has_length())
    return std::ssize(value.sequence()->items);
  if (Loop* loop = value.pointer<Loop>()) {
    loop->has(SIZE_MAX);
    return std::ssize(loop->items);
  }
  if (!value.is<Undefined>()) value.refuse("asked for its length");
  return 0;
}

void check_hashable(const Value& value, Budget& budget) {
  budget.spend_steps(1);
  const Sequence* sequence = value.sequence();
  if (value.dict() != nullptr || (sequence != nullptr && sequence->kind == Sequence::Kind::kList))
    value.refuse("a key");
  if (sequence == nullptr || !sequence->is_tuple()) return;
  for (const Value& item : sequence->items) check_hashable(item, budget);
}

bool equal(const Value& left, const Value& right, Budget& budget) {
  budget.spend_steps(1);
  if (left.is_integer() && right.is_integer()) return left.as_integer() == right.as_integer();
  if (left.is_number() && right.is_number()) return left.as_float() == right.as_float();
  if (left.data.index() != right.data.index()) return false;
  if (const Text* text = left.text()) {
    if (text->bytes.size() != right.text()->bytes.size()) return false;
    budget.spend_steps(text->bytes.size() / 256);
    return text->bytes == right.text()->bytes;
  }
  if (const Sequence* sequence = left.sequence()) {
    if (!are_comparable(*sequence, *right.sequence())) return sequence == right.sequence();
    return std::ranges::equal(sequence->items, right.sequence()->items,
                              [&](const Value& a, const Value& b) { return equal(a, b, budget); });
  }
  if (const Dict* dict = left.dict()) {
    return dict->entries.size() == right.dict()->entries.size() &&
           std::ranges::all_of(dict->entries, [&](const auto& entry) {
             const Value* other = right.dict()->find(entry.first, budget);
             return other != nullptr && equal(entry.second, *other, budget);
           });
  }
  if (left.is<Namespace*>()) return std::get<Namespace*>(left.data) == std::get<Namespace*>(right.data);
  return left.pointer<Loop>() == right.pointer<Loop>() &&
         left.pointer<const Callable>() == right.pointer<const Callable>();
}

bool less(const Value& left, const Value& right, Budget& budget) {
  budget.spend_steps(1);
  if (left.is_integer() && right.is_integer()) return left.as_integer() < right.as_integer();
  if (left.is_number() && right.is_number()) return left.as_float() < right.as_float();
  if (left.text() != nullptr && right.text() != nullptr) {
    budget.spend_steps(left.text()->bytes.size() / 256);
    return left.text()->bytes < right.text()->bytes;
  }
  const Sequence* first = left.sequence();
  const Sequence* second = right.sequence();
  if (first == nullptr || second == nullptr || !are_comparable(*first, *second) ||
      first->kind >= Sequence::Kind::kRange) {
    if (right.is<Undefined>()) right.refuse("compared");
    left.refuse("compared with one of type " + std::string(right.type_name()));
  }
  for (size_t i = 0; i < std::min(first->items.size(), second->items.size()); ++i) {
    if (!equal(first->items[i], second->items[i], budget))
      return less(first->items[i], second->items[i], budget);
  }
  return first->items.size() < second->items.size();
}

bool contains(const Value& whole, const Value& item, Budget& budget) {
  if (const Text* text = whole.text()) {
    budget.spend_bytes(text->bytes.size());
    return find_text(text->bytes, item.as_text().bytes) != kNowhere;
  }
  if (const Dict* dict = whole.dict()) {
    check_hashable(item, budget);
    return dict->find(item, budget) != nullptr;
  }
  if (whole.is<Undefined>()) return false;
  const Sequence* sequence = whole.sequence();
  if (sequence == nullptr || sequence->kind == Sequence::Kind::kCycler) whole.refuse("searched with `in`");
  for (size_t i = sequence->position; i < sequence->items.size(); ++i) {
    if (sequence->kind == Sequence::Kind::kGenerator) ++sequence->position;
    if (equal(sequence->items[i], item, budget)) return true;
  }
  return false;
}

void unsupported(const std::string& what) {
  throw InputError("it uses " + what + ", which is not supported");
}

}  // namespace trainer::jinja
