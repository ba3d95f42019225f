#include "trainer/config/value_types.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/error.h"

namespace trainer::types {
namespace {

template <typename Number>
std::optional<Number> parse(const Node& node) {
  std::string digits = node.text.substr(node.text.starts_with('+') ? 1 : 0);
  std::erase(digits, '_');
  Number value{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (error != std::errc{} || end != digits.data() + digits.size()) return std::nullopt;
  return value;
}

// A type's description may leave out a far end of its range, so a value past that end is told where it lies.
// For a value with neither a name nor a place, the caller's own error says more.
void refuse_range(const Node& node, const std::string& range) {
  if (node.key.empty() && node.origin.empty()) return;
  throw InputError(fmt::format("{}{}{} must be {}, not \"{}\"", node.origin, node.origin.empty() ? "" : ": ",
                               node.key.empty() ? "each number in this list" : node.key, range, node.text));
}

std::string whole_numbers(int64_t min, int64_t max) {
  return fmt::format("a whole number from {} to {}", min, with_commas(max));
}

}  // namespace

ValueType<double> number(std::string description, bool (*accepts)(double)) {
  return {std::move(description),
          [accepts](const Node& node) -> std::optional<double> {
            constexpr double kLargest = std::numeric_limits<float>::max();
            constexpr double kSmallest = std::numeric_limits<float>::min();
            const auto value = parse<double>(node);
            if (value && std::abs(*value) <= kLargest && accepts(*value)) return value;
            const long double wide = parse<long double>(node).value_or(0);
            const double sign = wide < 0 ? -1 : 1;
            if (std::abs(wide) > kLargest && accepts(sign * kLargest)) {
              refuse_range(node, "at most 3.4e38 in magnitude, the largest number in fp32");
            }
            if (wide != 0 && std::abs(wide) < kSmallest && accepts(sign * kSmallest)) {
              refuse_range(node, "at least 1.2e-38 in magnitude, the smallest number in fp32");
            }
            return std::nullopt;
          },
          write_scalar<double>};
}

ValueType<int64_t> integer(int64_t min, int64_t max) {
  return {max >= kLargestCount ? fmt::format("a whole number from {} up", min) : whole_numbers(min, max),
          [min, max](const Node& node) {
            auto value = parse<int64_t>(node);
            const auto real = parse<double>(node);  // This accepts a whole number written as 1e5.
            if (!value && real && std::abs(*real) < 0x1p53 && *real == std::floor(*real)) {
              value = static_cast<int64_t>(*real);
            }
            if (value && *value >= min && *value <= max) return value;
            const long double wide = parse<long double>(node).value_or(0);
            if (wide > static_cast<long double>(max)) refuse_range(node, whole_numbers(min, max));
            if (wide >= 0x1p53) refuse_range(node, "written out in digits, since it is so large");
            return std::optional<int64_t>();
          },
          write_scalar<int64_t>};
}

ValueType<double> non_negative() {
  return number("a number from 0 up", [](double value) { return value >= 0; });
}

ValueType<double> positive() {
  return number("a number above 0", [](double value) { return value >= std::numeric_limits<float>::min(); });
}

ValueType<double> below_one() {
  return number("a number from 0 to below 1", [](double value) { return value >= 0 && value < 1; });
}

ValueType<double> share() {
  return number("a number from 0 to 1", [](double value) { return value >= 0 && value <= 1; });
}

ValueType<bool> boolean() {
  return spelt<bool>(
      "true or false",
      {{"true", true}, {"false", false}, {"yes", true}, {"no", false}, {"on", true}, {"off", false}});
}

ValueType<std::string> text(const std::string& description) {
  return {description,
          [](const Node& node) { return node.text.empty() ? std::nullopt : std::optional(node.text); },
          Node::scalar};
}

ValueType<std::vector<std::string>> text_list(const std::string& description) {
  return {description, [](const Node& node) { return read_list(node, text("")); },
          [](const std::vector<std::string>& values) { return write_list(values, Node::scalar); }};
}

ValueType<std::string> one_of(const std::vector<std::string>& choices) {
  std::vector<std::pair<std::string, std::string>> spellings;
  spellings.reserve(choices.size());
  for (const std::string& choice : choices) spellings.emplace_back(choice, choice);
  const std::string others = fmt::format("{}", fmt::join(choices.begin(), choices.end() - 1, ", "));
  return spelt(others.empty() ? choices.back() : others + " or " + choices.back(), spellings);
}

ValueType<DType> precision() {
  return spelt<DType>("fp32 (32), bf16 or fp16 (16)", {{"fp32", DType::kF32},
                                                       {"32", DType::kF32},
                                                       {"bf16", DType::kBF16},
                                                       {"fp16", DType::kF16},
                                                       {"16", DType::kF16}});
}

}  // namespace trainer::types
