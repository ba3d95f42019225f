// Turns values into text as Python does: str, repr, json.dumps, the operator % and str.format.
#pragma once

#include <optional>
#include <string>

#include "trainer/chat/jinja/builtins.h"

namespace trainer::jinja {

void write_str(const Value& value, TextBuilder& out);
void write_repr(const Value& value, TextBuilder& out);
// Returns a string as it is, and any other value as `{{ value }}` writes it.
Value to_str(const Value& value, Budget& budget);

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
};

void write_json(const Value& value, const JsonStyle& style, TextBuilder& out);

// Evaluates `pattern % values`.
Value format_percent(const Text& pattern, const Value& values, Budget& budget);
// Evaluates `pattern.format(arguments)`.
Value format_braces(const Text& pattern, const Arguments& arguments, Budget& budget);

}  // namespace trainer::jinja
