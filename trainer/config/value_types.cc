#include "trainer/config/value_types.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>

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

template <typename T>
Node write_scalar(const T& value) {
  return Node::scalar(fmt::format("{}", value));
}

template <typename T, typename Write>
Node write_list(const std::vector<T>& values, const Write& write) {
  Node list{Node::Kind::kList};
  for (const T& value : values) list.items.push_back(write(value));
  return list;
}

// A lone value counts as a list of one.
template <typename T>
std::optional<std::vector<T>> read_list(const Node& node, const ValueType<T>& type) {
  std::vector<T> values;
  for (const Node& item : node.is_list() ? node.items : std::vector{node}) {
    std::optional<T> value = type.read(item);
    if (!value) return std::nullopt;
    values.push_back(std::move(*value));
  }
  return values;
}

// Kernels work in fp32, so that is the range of every number.
ValueType<double> number(std::string description, bool (*accepts)(double)) {
  return {std::move(description),
          [accepts](const Node& node) {
            const auto value = parse<double>(node);
            const bool fits = value && std::abs(*value) <= std::numeric_limits<float>::max();
            return fits && accepts(*value) ? value : std::nullopt;
          },
          write_scalar<double>};
}

// A value's first spelling is the one written.
template <typename T>
ValueType<T> spelt(std::string description, const std::vector<std::pair<std::string, T>>& spellings) {
  return {
      std::move(description),
      [spellings](const Node& node) -> std::optional<T> {
        for (const auto& [spelling, value] : spellings) {
          if (lowercase(spelling) == lowercase(node.text)) return value;
        }
        return std::nullopt;
      },
      [spellings](const T& value) {
        return Node::scalar(std::ranges::find(spellings, value, &std::pair<std::string, T>::second)->first);
      }};
}

ValueType<TokenFormat> token_format() {
  return spelt<TokenFormat>("auto, text, uint16 or uint32", {{"auto", TokenFormat::kDetect},
                                                             {"text", TokenFormat::kText},
                                                             {"uint16", TokenFormat::kUint16},
                                                             {"uint32", TokenFormat::kUint32}});
}

std::optional<Source> read_source(const Node& node) {
  if (!node.is_map()) return node.text.empty() ? std::nullopt : std::optional(Source{node.text});
  Source source;
  for (const Node& item : node.items) {
    if (item.key == "path") {
      source.path = item.text;
    } else if (item.key != "format") {
      throw InputError(fmt::format(R"({}: unknown key "{}" in a source; it takes "path" and "format")",
                                   item.origin, item.key));
    } else if (const auto format = token_format().read(item)) {
      source.format = *format;
    } else if (!item.is_null()) {
      throw InputError(fmt::format("{}: format must be {}, not \"{}\"", item.origin,
                                   token_format().description, item.text));
    }
  }
  return source.path.empty() ? std::nullopt : std::optional(source);
}

Node write_source(const Source& source) {
  if (source.format == TokenFormat::kDetect) return Node::scalar(source.path);
  Node map;
  map.set("path", Node::scalar(source.path));
  map.set("format", token_format().write(source.format));
  return map;
}

}  // namespace

ValueType<int64_t> integer(int64_t min, int64_t max) {
  return {max >= kLargestCount ? fmt::format("a whole number from {} up", min)
                               : fmt::format("a whole number from {} to {}", min, with_commas(max)),
          [min, max](const Node& node) {
            auto value = parse<int64_t>(node);
            const auto real = parse<double>(node);  // For 1e5.
            if (!value && real && std::abs(*real) < 0x1p53 && *real == std::floor(*real)) {
              value = static_cast<int64_t>(*real);
            }
            return value && *value >= min && *value <= max ? value : std::nullopt;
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

ValueType<Devices> devices() {
  constexpr int64_t kMaxDevices = 1024;
  return {
      "a count, or a list of different GPU indices",
      [](const Node& node) -> std::optional<Devices> {
        const auto values = read_list(node, integer(node.is_list() ? 0 : 1, kMaxDevices));
        if (!values || values->empty() || std::set(values->begin(), values->end()).size() != values->size()) {
          return std::nullopt;
        }
        if (!node.is_list()) return Devices{static_cast<int>(values->front())};
        return Devices{static_cast<int>(values->size()), {values->begin(), values->end()}};
      },
      [](const Devices& value) {
        return value.indices.empty() ? write_scalar(value.count)
                                     : write_list(value.indices, write_scalar<int>);
      }};
}

ValueType<std::pair<double, double>> betas() {
  return {"two numbers from 0 to below 1",
          [](const Node& node) -> std::optional<std::pair<double, double>> {
            const auto values = read_list(node, below_one());
            if (!values || values->size() != 2) return std::nullopt;
            return std::pair(values->front(), values->back());
          },
          [](const auto& value) {
            return write_list<double>({value.first, value.second}, write_scalar<double>);
          }};
}

ValueType<Interval> interval() {
  return {"a range [low, high]",
          [](const Node& node) -> std::optional<Interval> {
            const auto values = read_list(node, number("", [](double) { return true; }));
            if (!values || values->size() != 2 || values->front() > values->back()) return std::nullopt;
            return Interval{values->front(), values->back()};
          },
          [](const Interval& value) {
            return write_list<double>({value.low, value.high}, write_scalar<double>);
          }};
}

ValueType<std::vector<Source>> sources() {
  return {"a path, a glob or {path, format}, or a list of those",
          [](const Node& node) {
            auto values = read_list(node, ValueType<Source>{.read = read_source});
            return values && !values->empty() ? values : std::nullopt;
          },
          [](const std::vector<Source>& values) {
            return values.size() == 1 ? write_source(values[0]) : write_list(values, write_source);
          }};
}

ValueType<std::vector<NamedSources>> named_sources() {
  return {"sources as for data.train, or a map from names to those",
          [](const Node& node) -> std::optional<std::vector<NamedSources>> {
            const bool named =
                node.is_map() && node.find("path") == nullptr && node.find("format") == nullptr;
            std::vector<NamedSources> sets;
            for (const Node& item : named ? node.items : std::vector{node}) {
              if (item.is_null()) continue;
              auto values = sources().read(item);
              if (!values) return std::nullopt;
              sets.push_back({named ? item.key : "val", std::move(*values)});
            }
            return sets.empty() ? std::nullopt : std::optional(sets);
          },
          [](const std::vector<NamedSources>& sets) {
            if (sets.size() == 1 && sets[0].name == "val") return sources().write(sets[0].sources);
            Node map{Node::Kind::kMap};
            for (const NamedSources& set : sets) {
              map.items.push_back(sources().write(set.sources));
              map.items.back().key = set.name;
            }
            return map;
          }};
}

}  // namespace trainer::types
