// The filters, tests, methods and global functions. Each is a row in the table of its file.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "trainer/chat/jinja/value.h"

namespace trainer::jinja {

struct Arguments {
  // Returns the keyword argument of this name, or null.
  const Value* find(std::string_view name) const;

  Values positional;
  std::vector<std::pair<std::string, Value>> named;
};

// One call of a builtin. An `index` is that of a parameter, which may be given by position or by keyword.
struct Call {
  // Returns null if the argument is not given.
  const Value* find(size_t index) const;
  // Returns null if the argument is not given, or is none.
  const Value* given(size_t index) const;
  // Throws if the argument is not given.
  const Value& operator[](size_t index) const;
  bool flag(size_t index, bool fallback = false) const;
  int64_t integer(size_t index, int64_t fallback) const;

  const Builtin& builtin;
  const Value& self;  // This is what a filter or a test is applied to, or a method's object.
  const Arguments& arguments;
  Budget& budget;
};

struct Builtin {
  Value operator()(const Value& self, const Arguments& arguments, Budget& budget) const;

  std::string_view name;
  // The parameters' names are separated by spaces. A last "*" allows any other arguments.
  std::string_view parameters;
  Value (*run)(const Call&);
};

// These return null for an unknown name.
const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);
const Builtin* find_filter(std::string_view name);
const Builtin* find_sequence_filter(std::string_view name);
const Builtin* find_test(std::string_view name);
const Builtin* find_global(std::string_view name);
const Builtin* find_string_method(std::string_view name);
const Builtin* find_method(const Value& self, std::string_view name);

// Calls the method `name`, which `self` has.
Value call_method(const Value& self, std::string_view name, Values arguments, Budget& budget);

// Returns the entries of `dict(arguments)`.
Entries entries_from(const Arguments& arguments, Budget& budget);

}  // namespace trainer::jinja
