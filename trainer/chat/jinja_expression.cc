#include "trainer/chat/jinja_expression.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <ranges>

#include "core/error.h"
#include "core/utf8.h"

namespace trainer::jinja {
namespace {

// The limits on words and nesting bound the depth of the parser's recursion.
constexpr size_t kMaxWords = 1000;
constexpr int kMaxExpressionDepth = 32;

constexpr size_t kMaxNameBytes = 256;
constexpr int64_t kMaxRange = 100'000;

// The operators are grouped from the lowest precedence to the highest. "not" stands for "not in".
const std::array<std::vector<std::string>, 4> kOperators = {
    {{"==", "!=", "<", "<=", ">", ">=", "in", "not"}, {"+", "-"}, {"~"}, {"*", "/", "//", "%"}}};

bool is_name_character(char c) { return std::isalnum(static_cast<uint8_t>(c)) != 0 || c == '_'; }

std::string take_string(std::string_view& text) {
  static constexpr std::string_view kEscapes = "nrt\\'\"";
  std::string value;
  for (size_t at = 1; at < text.size(); ++at) {
    if (text[at] == text[0]) {
      text.remove_prefix(at + 1);
      return value;
    }
    if (text[at] == '\\' && at + 1 < text.size()) {
      ++at;
      const size_t kind = kEscapes.find(text[at]);
      if (kind == std::string_view::npos) unsupported("the escape " + excerpt(text.substr(at - 1, 2)));
      value += "\n\r\t\\'\""[kind];
    } else {
      value += text[at];
    }
  }
  throw InputError("a string is not closed");
}

Expression constant(const Value& value) {
  return [value](Context&) { return value; };
}

Value range(const List& bounds, Budget& budget) {
  if (bounds.empty()) unsupported("range() without bounds");
  const int64_t step = bounds.size() > 2 ? bounds[2].number() : 1;
  const int64_t stop = bounds[bounds.size() > 1 ? 1 : 0].number();
  List numbers;
  for (int64_t i = bounds.size() > 1 ? bounds[0].number() : 0; step > 0 ? i < stop : i > stop; i += step) {
    if (std::ssize(numbers) == kMaxRange) unsupported("a range of over 100,000");
    budget.spend_bytes(sizeof(Value));
    numbers.push_back({i});
  }
  return Value::list(std::move(numbers));
}

}  // namespace

Value Context::look_up(const std::string& name) {
  for (const Fields& scope : std::views::reverse(scopes)) {
    budget.spend_steps(1);
    if (const auto found = scope.find(name); found != scope.end()) return found->second;
  }
  return {};
}

Value Expression::operator()(Context& context) const {
  context.budget.spend_steps(1);
  Value value = (*evaluate_)(context);
  context.budget.spend_bytes(value.copied_bytes());
  return value;
}

Tag::Tag(std::string_view& text, std::string_view closer) {
  while (true) {
    text.remove_prefix(std::min(text.size(), text.find_first_not_of(" \t\n")));
    if (text.empty()) throw InputError("a tag is not closed");
    if (text.substr(text[0] == '-' || text[0] == '+' ? 1 : 0).starts_with(closer)) return;
    if (words_.size() == kMaxWords) unsupported("a tag of over 1,000 words");
    if (text[0] == '"' || text[0] == '\'') {
      words_.push_back({take_string(text), true});
      continue;
    }
    size_t size = std::ranges::find_if_not(text, is_name_character) - text.begin();
    if (size > kMaxNameBytes) unsupported("a name of over 256 letters");
    if (size == 0) {
      const std::string_view two = text.substr(0, 2);
      size = two == "==" || two == "!=" || two == "<=" || two == ">=" || two == "//" ? 2 : 1;
    }
    words_.push_back({std::string(text.substr(0, size))});
    text.remove_prefix(size);
  }
}

bool Tag::sees(std::string_view word) const {
  return next_ < words_.size() && !words_[next_].is_string && words_[next_].text == word;
}

bool Tag::accept(std::string_view word) {
  if (!sees(word)) return false;
  ++next_;
  return true;
}

void Tag::expect(std::string_view word) {
  if (accept(word)) return;
  expect_end();
  throw InputError(fmt::format("a tag ends before its \"{}\"", word));
}

void Tag::expect_end() const {
  if (next_ < words_.size()) unsupported(excerpt(words_[next_].text) + " in this place");
}

std::string Tag::name() {
  if (next_ == words_.size()) throw InputError("a tag ends too early");
  if (words_[next_].is_string || !is_name_character(words_[next_].text[0])) expect_end();
  return words_[next_++].text;
}

Expression Tag::expression() {
  if (++depth_ > kMaxExpressionDepth) unsupported("an expression nested over 32 deep");
  Expression value = alternatives();
  if (accept("if")) {
    const Expression condition = alternatives();
    const Expression otherwise = accept("else") ? expression() : constant({});
    value = [=](Context& c) { return condition(c).truth() ? value(c) : otherwise(c); };
  }
  --depth_;
  return value;
}

Expression Tag::alternatives() {
  Expression left = conjunction();
  while (accept("or")) {
    left = [left, right = conjunction()](Context& c) {
      const Value first = left(c);
      return first.truth() ? first : right(c);
    };
  }
  return left;
}

Expression Tag::conjunction() {
  Expression left = negation();
  while (accept("and")) {
    left = [left, right = negation()](Context& c) {
      const Value first = left(c);
      return first.truth() ? right(c) : first;
    };
  }
  return left;
}

Expression Tag::negation() {
  if (!accept("not")) return binary(0);
  return [value = negation()](Context& c) { return Value{!value(c).truth()}; };
}

Expression Tag::binary(size_t level) {
  if (level == kOperators.size()) return filtered();
  Expression left = binary(level + 1);
  for (int count = 0;; ++count) {
    const auto& signs = kOperators.at(level);
    const auto sign = std::ranges::find_if(signs, [&](const std::string& word) { return accept(word); });
    if (sign == signs.end()) return left;
    if (*sign == "not") expect("in");
    if (level == 0 && count > 0) unsupported("a chain of comparisons");
    left = [sign = *sign, first = std::move(left), second = binary(level + 1)](Context& c) {
      return combine(sign, first(c), second(c), c.budget);
    };
  }
}

Expression Tag::filtered() {
  const bool negative = accept("-");
  Expression value = postfix();
  if (negative) value = [value](Context& c) { return combine("-", {int64_t{0}}, value(c), c.budget); };
  while (true) {
    if (accept("|")) {
      const std::string filter = name();
      const Arguments given = accept("(") ? arguments(")") : Arguments{};
      value = [=](Context& c) { return transform(filter, value(c), given.values(c), c.budget); };
    } else if (accept("is")) {
      const bool wanted = !accept("not");
      value = [value, wanted, test = name()](Context& c) { return Value{passes(test, value(c)) == wanted}; };
    } else {
      return value;
    }
  }
}

Expression Tag::postfix() {
  Expression value = primary();
  while (true) {
    if (accept("[")) {
      value = subscript(value);
    } else if (!accept(".")) {
      return value;
    } else if (const std::string member = name(); accept("(")) {
      value = [value, member, given = arguments(")")](Context& c) {
        return transform(member, value(c), given.values(c), c.budget);
      };
    } else {
      value = [value, key = Value{member}](Context& c) { return value(c).at(key, c.budget); };
    }
  }
}

Expression Tag::subscript(const Expression& value) {
  const auto part = [&] { return sees(":") || sees("]") ? constant({None{}}) : expression(); };
  const Expression start = part();
  if (accept("]")) return [=](Context& c) { return value(c).at(start(c), c.budget); };
  expect(":");
  const Expression stop = part();
  const Expression step = accept(":") ? part() : constant({None{}});
  expect("]");
  return [=](Context& c) { return value(c).slice(start(c), stop(c), step(c), c.budget); };
}

Expression Tag::primary() {
  const auto sees_string = [&] { return next_ < words_.size() && words_[next_].is_string; };
  if (sees_string()) {
    std::string text;
    while (sees_string()) text += words_[next_++].text;
    return constant({text});
  }
  if (const bool is_list = accept("["); is_list || accept("(")) {
    const Arguments items = arguments(is_list ? "]" : ")");
    const bool ends_in_comma = words_[next_ - 2].text == "," && !words_[next_ - 2].is_string;
    if (!is_list && items.expressions.size() == 1 && !ends_in_comma) return items.expressions[0];
    return [items](Context& c) { return Value::list(items.values(c)); };
  }
  const std::string word = name();
  if (word.size() < 10 && word.find_first_not_of("0123456789") == std::string::npos)
    return constant({int64_t{std::stoi(word)}});
  if (std::isdigit(static_cast<uint8_t>(word[0])) != 0) unsupported("the number " + excerpt(word));
  if (word == "true" || word == "True") return constant({true});
  if (word == "false" || word == "False") return constant({false});
  if (word == "none" || word == "None") return constant({None{}});
  if (accept("(")) return call(word);
  return [word](Context& c) { return c.look_up(word); };
}

Expression Tag::call(const std::string& function) {
  return [function, given = arguments(")")](Context& c) {
    if (function == "range") return range(given.values(c), c.budget);
    if (function == "raise_exception")
      throw InputError("it says: " + Value::list(given.values(c)).at({int64_t{0}}, c.budget).text());
    if (function != "namespace") unsupported("the function " + function);
    Fields fields;
    for (size_t i = 0; i < given.names.size(); ++i) {
      c.budget.spend_bytes(sizeof(Fields::value_type) + given.names[i].size());
      fields[given.names[i]] = given.expressions[i](c);
    }
    return Value::map(std::move(fields));
  };
}

Tag::Arguments Tag::arguments(std::string_view closer) {
  Arguments given;
  while (!accept(closer)) {
    const bool named =
        next_ + 1 < words_.size() && !words_[next_ + 1].is_string && words_[next_ + 1].text == "=";
    given.names.push_back(named ? name() : "");
    if (named) expect("=");
    given.expressions.push_back(expression());
    if (!sees(closer)) expect(",");
  }
  return given;
}

List Tag::Arguments::values(Context& context) const {
  List list;
  list.reserve(expressions.size());
  for (size_t i = 0; i < expressions.size(); ++i) {
    if (!names[i].empty()) unsupported("the named argument " + names[i]);
    list.push_back(expressions[i](context));
  }
  return list;
}

}  // namespace trainer::jinja
