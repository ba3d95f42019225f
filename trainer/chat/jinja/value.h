// The values of a template, which behave as Python's do. They are immutable and shared, but for namespaces,
// loops and generators. Errors are InputErrors that name no place.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "trainer/chat/jinja/text.h"

namespace trainer::jinja {

struct Builtin;
struct Callable;
struct Dict;
struct Loop;
struct Namespace;
struct Sequence;
struct Statement;
struct Value;

using Values = std::vector<Value>;
using TextPointer = std::shared_ptr<const Text>;

struct Undefined {
  TextPointer name;           // This is what the template looked for, if that is known.
  bool is_forbidden = false;  // It is a method that changes its object, which the sandbox hides.
};
struct None {};

struct Value {
  template <typename T>
  bool is() const {
    return std::holds_alternative<T>(data);
  }
  // Returns null unless the value is a T, which is a const Text, Sequence, Dict or Callable, or a Loop.
  template <typename T>
  T* pointer() const {
    const auto* held = std::get_if<std::shared_ptr<T>>(&data);
    return held == nullptr ? nullptr : held->get();
  }
  const Text* text() const { return pointer<const Text>(); }
  const Sequence* sequence() const { return pointer<const Sequence>(); }
  const Dict* dict() const { return pointer<const Dict>(); }

  // As in Python, a bool is an integer too.
  bool is_integer() const { return is<int64_t>() || is<bool>(); }
  bool is_number() const { return is_integer() || is<double>(); }

  // These throw for a value of another type.
  int64_t as_integer() const;
  double as_float() const;
  const Text& as_text() const;

  bool truth() const;
  // Returns Python's name of the type.
  std::string_view type_name() const;
  // Throws the error for a value that cannot be `used`, such as "called". An undefined one gives its name.
  [[noreturn]] void refuse(std::string_view used) const;

  std::variant<Undefined, None, bool, int64_t, double, TextPointer, std::shared_ptr<const Sequence>,
               std::shared_ptr<const Dict>, std::shared_ptr<const Callable>, std::shared_ptr<Loop>,
               Namespace*>
      data;
};

struct Sequence {
  // A group is a tuple that `groupby` made, and a view is what a dict's keys(), values() or items() gives.
  enum class Kind : uint8_t { kList, kTuple, kGroup, kRange, kView, kGenerator, kCycler };

  bool is_tuple() const { return kind == Kind::kTuple || kind == Kind::kGroup; }
  bool has_index() const { return kind <= Kind::kRange; }
  bool has_length() const { return kind <= Kind::kView; }

  Values items;
  Kind kind = Kind::kList;
  int32_t source = 0;  // As in Origin, this is the input that all of the sequence came from.
  int nesting = 0;
  mutable size_t position = 0;  // A generator or a cycler gives this item next.
};

using Entries = std::vector<std::pair<Value, Value>>;

struct Dict {
  // Both return null if there is no such key.
  const Value* find(const Value& key, Budget& budget) const;
  const Value* find(std::string_view key, Budget& budget) const;

  Entries entries;
  int32_t source = 0;
  int nesting = 0;
};

// The rendering owns its namespaces, since one may come to hold itself.
struct Namespace {
  Dict attributes;
};

// A macro, a global function, or a method with its object.
struct Callable {
  const Builtin* builtin = nullptr;
  Value self;
  const Statement* macro = nullptr;
  uint64_t scope = 0;  // This identifies the scope in which the macro was defined.
  int nesting = 0;
};

// The variable `loop`.
struct Loop {
  // Returns whether the loop has an item at `wanted`.
  bool has(size_t wanted) {
    while (items.size() <= wanted && fetch && fetch()) {
    }
    return wanted < items.size();
  }

  Values items;
  // A loop's condition is tested only when the next item is needed, so it sees what the body has changed.
  // This adds one item, or returns false at the end.
  std::function<bool()> fetch;
  size_t index = 0;
  int64_t depth = 1;
  int nesting = 0;
  std::optional<std::string> last_seen;  // This is the repr of what `loop.changed` was last given.
  const Statement* statement = nullptr;
  uint64_t scope = 0;  // This identifies the scope around the loop.
};

Value make_text(Text text);
Value make_text(std::string_view bytes, Budget& budget, Origin origin = {});
// `part` is a view of the bytes of `text`.
Value make_part(const Text& text, std::string_view part, Budget& budget);
Value make_sequence(Values items, Budget& budget, Sequence::Kind kind = Sequence::Kind::kList,
                    int32_t source = 0);
// The keys must differ; `set_entry` sees to that.
Value make_dict(Entries entries, Budget& budget, int32_t source = 0);
Value make_method(const Builtin& builtin, Value self);
void set_entry(Entries& entries, Value key, Value value, Budget& budget);

// Returns how deep the value's containers nest. Making them refuses a depth that could overflow the stack.
int nesting_of(const Value& value);

// Returns what a loop over the value gives. This uses a generator up.
Values items_of(const Value& value, Budget& budget);
int64_t length_of(const Value& value);
void check_hashable(const Value& value, Budget& budget);

bool equal(const Value& left, const Value& right, Budget& budget);
bool less(const Value& left, const Value& right, Budget& budget);
bool contains(const Value& whole, const Value& item, Budget& budget);

// Throws the error for a part of Jinja or Python that this engine lacks.
[[noreturn]] void unsupported(const std::string& what);

}  // namespace trainer::jinja
