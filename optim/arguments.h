// The settings of an optimizer, by name.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

namespace trainer {

// The first alternative is a setting that is off.
using ArgumentValue = std::variant<std::monostate, bool, double, std::vector<double>, std::string>;

struct OptimizerArguments {
  std::map<std::string, ArgumentValue> values;

  bool has(const std::string& name) const { return values.contains(name) && values.at(name).index() != 0; }
  // For a setting that is off or that the optimizer lacks, `flag` returns false and `number` returns 0.
  bool flag(const std::string& name) const { return has(name) && std::get<bool>(values.at(name)); }
  double number(const std::string& name) const { return has(name) ? std::get<double>(values.at(name)) : 0; }
  double number(const std::string& name, size_t index) const {
    return std::get<std::vector<double>>(values.at(name)).at(index);
  }
  const std::string& word(const std::string& name) const { return std::get<std::string>(values.at(name)); }
};

enum class Range : uint8_t { kAny, kNonNegative, kPositive, kNonPositive, kBelowOne, kShare, kCount };

// An argument has the type of its default. One whose default is off takes a number.
struct Argument {
  std::string name;
  ArgumentValue fallback;
  Range range = Range::kNonNegative;
  std::vector<std::string> choices;  // The values that a string argument may take.
};

}  // namespace trainer
