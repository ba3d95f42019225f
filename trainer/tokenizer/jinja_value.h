// The values of a chat template, and what Jinja's filters, tests and methods do to them.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

namespace trainer::jinja {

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
  // Null unless it is a map.
  Fields* fields() const;

  // Each of these is an InputError for a value of another type.
  int64_t number() const;
  const std::string& string() const;
  // A list's items, or a string's characters.
  std::shared_ptr<const List> items() const;
  // As `{{ value }}` writes it.
  std::string text() const;

  bool truth() const;
  bool equals(const Value& other) const;
  bool contains(const Value& item) const;
  Value at(const Value& key) const;
  Value slice(const Value& start, const Value& stop, const Value& step) const;

  std::variant<Undefined, None, bool, int64_t, std::string, std::shared_ptr<const List>,
               std::shared_ptr<Fields>>
      data;
};

// Throws the InputError for a part of Jinja that we lack.
[[noreturn]] void unsupported(const std::string& what);

// A comparison, or arithmetic.
Value combine(const std::string& sign, const Value& left, const Value& right);
// `value | name(arguments)`, or `value.name(arguments)`.
Value transform(const std::string& name, const Value& value, const List& arguments);
// `value is name`.
bool passes(const std::string& name, const Value& value);

}  // namespace trainer::jinja
