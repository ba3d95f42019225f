// Defines the values of a chat template, and what Jinja's filters, tests and methods do to them. The caller
// charges the budget for operands and results; an operation charges only for work that their sizes do not
// bound.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace trainer::jinja {

// Limits what one rendering may spend, so that no template can hang a run or exhaust its memory.
// The limits grow with the conversation, whose size has a limit of its own. docs/data.md states them.
class Budget {
 public:
  explicit Budget(size_t conversation_bytes);

  // Both throw an InputError once past the limit. A step takes about as long as evaluating one operator.
  void spend_steps(size_t count) {
    steps_ += count;
    if (steps_ > max_steps_) refuse_steps();
  }
  // Bytes count each time that they are made, copied or searched, and freeing them gives nothing back.
  void spend_bytes(size_t count) {
    bytes_ += count;
    if (bytes_ > max_bytes_) refuse_bytes();
  }

 private:
  [[noreturn]] void refuse_steps() const;
  [[noreturn]] void refuse_bytes() const;

  size_t max_steps_;
  size_t max_bytes_;
  size_t steps_ = 0;
  size_t bytes_ = 0;
};

struct Value;
using List = std::vector<Value>;
using Fields = std::map<std::string, Value>;
struct Undefined {};
struct None {};

struct Value {
  static Value list(List items) { return {std::make_shared<const List>(std::move(items))}; }
  static Value map(Fields fields) { return {std::make_shared<Fields>(std::move(fields))}; }

  template <typename T>
  bool is() const {
    return std::holds_alternative<T>(data);
  }
  // Returns null unless the value is a map.
  Fields* fields() const;

  // `number`, `string` and `items` throw an InputError for a value of another type.
  int64_t number() const;
  const std::string& string() const;
  // Returns a list's items, or a string's characters.
  std::shared_ptr<const List> items(Budget& budget) const;
  // Returns the text that `{{ value }}` writes.
  std::string text() const;

  bool truth() const;
  // `depth` counts the lists and maps that hold the two values.
  bool equals(const Value& other, Budget& budget, int depth = 0) const;
  bool contains(const Value& item, Budget& budget) const;
  Value at(const Value& key, Budget& budget) const;
  Value slice(const Value& start, const Value& stop, const Value& step, Budget& budget) const;
  // Returns the bytes that a copy duplicates. Only strings have any, since lists and maps are shared.
  size_t copied_bytes() const { return is<std::string>() ? string().size() : 0; }

  std::variant<Undefined, None, bool, int64_t, std::string, std::shared_ptr<const List>,
               std::shared_ptr<Fields>>
      data;
};

// Throws the InputError for a part of Jinja that we lack.
[[noreturn]] void unsupported(const std::string& what);

// Adds to a text, within the budget and the limit on one text's size.
void append(std::string& text, std::string_view more, Budget& budget);

// Applies a comparison or an arithmetic operator.
Value combine(const std::string& sign, const Value& left, const Value& right, Budget& budget);
// Evaluates `value | name(arguments)` or `value.name(arguments)`.
Value transform(const std::string& name, const Value& value, const List& arguments, Budget& budget);
// Evaluates `value is name`.
bool passes(const std::string& name, const Value& value);

}  // namespace trainer::jinja
