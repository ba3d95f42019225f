// The types that config values have: how each is described, read from YAML and written back.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/text.h"
#include "trainer/config/config.h"
#include "trainer/config/node.h"

namespace trainer {

template <typename T>
struct ValueType {
  std::string description;  // Completes "must be ...".
  // Nothing if the value is not of this type. It may instead throw an InputError that says more.
  std::function<std::optional<T>(const Node&)> read;
  std::function<Node(const T&)> write;
};

namespace types {

// Leaves room to multiply a few sizes together in 64 bits.
inline constexpr int64_t kLargestSize = int64_t{1} << 24;
inline constexpr int64_t kLargestCount = int64_t{1} << 38;

ValueType<int64_t> integer(int64_t min, int64_t max = kLargestCount);
ValueType<double> non_negative();
ValueType<double> positive();
ValueType<double> below_one();  // From 0 up to, but not including, 1.
ValueType<double> share();      // From 0 to 1.
ValueType<bool> boolean();
ValueType<std::string> text(const std::string& description);
ValueType<std::vector<std::string>> text_list(const std::string& description);
// Matches in any case, and yields the spelling given here.
ValueType<std::string> one_of(const std::vector<std::string>& choices);
ValueType<DType> precision();
ValueType<Devices> devices();
ValueType<std::pair<double, double>> betas();
ValueType<Interval> interval();
ValueType<std::vector<Source>> sources();
ValueType<std::vector<NamedSources>> named_sources();

// `type`, or nothing: which is spelt `word` if there is one, and otherwise null.
template <typename T>
ValueType<std::optional<T>> maybe(const ValueType<T>& type, const std::string& word = "") {
  using Result = std::optional<std::optional<T>>;
  return {word.empty() ? type.description : word + ", or " + type.description,
          [type, word](const Node& node) -> Result {
            if (!word.empty() && lowercase(node.text) == word) return Result(std::in_place);
            std::optional<T> value = type.read(node);
            return value ? Result(std::in_place, std::move(value)) : std::nullopt;
          },
          [type, word](const std::optional<T>& value) {
            if (value) return type.write(*value);
            return word.empty() ? Node{} : Node::scalar(word);
          }};
}

}  // namespace types
}  // namespace trainer
