#include "trainer/chat/jinja/expression_parser.h"

#include <charconv>
#include <cstdlib>

#include "core/utf8.h"

namespace trainer::jinja {
namespace {

constexpr int kMaxParsingDepth = 64;
constexpr int kMaxHeight = 500;

struct Sign {
  std::string_view text;
  Operator meaning;
  int precedence;
};

constexpr int kComparisons = 0;
constexpr int kHighest = 4;
constexpr auto kSigns = std::to_array<Sign>({
    {"==", Operator::kEqual, 0},
    {"!=", Operator::kNotEqual, 0},
    {"<", Operator::kLess, 0},
    {"<=", Operator::kLessOrEqual, 0},
    {">", Operator::kGreater, 0},
    {">=", Operator::kGreaterOrEqual, 0},
    {"in", Operator::kIn, 0},
    {"+", Operator::kAdd, 1},
    {"-", Operator::kSubtract, 1},
    {"~", Operator::kConcatenate, 2},
    {"*", Operator::kMultiply, 3},
    {"/", Operator::kDivide, 3},
    {"//", Operator::kFloorDivide, 3},
    {"%", Operator::kModulo, 3},
    {"**", Operator::kPower, 4},
});

std::optional<Operator> accept_sign(ExpressionParser& parser, int precedence) {
  if (precedence == kComparisons && parser.sees("in", 1) && parser.accept("not") && parser.accept("in"))
    return Operator::kNotIn;
  for (const Sign& sign : kSigns) {
    if (sign.precedence == precedence && parser.accept(sign.text)) return sign.meaning;
  }
  return std::nullopt;
}

// A chain of operators makes a tall tree without nesting any bracket, so the height has a limit of its own.
void add(Expression& parent, Expression operand) {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > kMaxHeight) throw InputError("it chains over 500 operators, which is the limit");
  parent.operands.push_back(std::move(operand));
}

}  // namespace

ExpressionParser::Level::Level(ExpressionParser& parser) : depth_(parser.depth_) {
  if (++depth_ > kMaxParsingDepth)
    throw InputError("it nests blocks and brackets over 64 deep, which is the limit");
}

bool ExpressionParser::sees(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == Token::Kind::kName || token.kind == Token::Kind::kSign) && token.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  if (!sees(word)) return false;
  ++next_;
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) refuse(excerpt(word));
}

const Token& ExpressionParser::expect(Token::Kind kind, std::string_view description) {
  if (peek().kind != kind) refuse(description);
  return tokens_[next_++];
}

void ExpressionParser::refuse(std::string_view expected) const {
  const std::string found = peek().kind == Token::Kind::kEnd ? "its end" : excerpt(peek().text);
  throw InputError(std::string(expected) + " is expected before " + found);
}

Expression ExpressionParser::around(Expression::Kind kind, Expression first) const {
  Expression result = node(kind);
  add(result, std::move(first));
  return result;
}

Expression ExpressionParser::text(std::string bytes) {
  const size_t length = count_characters(bytes);
  const Text& kept = program_.texts.emplace_back(Text{.bytes = std::move(bytes), .length = length});
  Expression result = node(Expression::Kind::kConstant);
  result.constant = {TextPointer(TextPointer(), &kept)};
  return result;
}

Expression ExpressionParser::variable() {
  Expression result = node(Expression::Kind::kVariable);
  const std::string& name = expect(Token::Kind::kName, "a name").text;
  result.constant = text(name).constant;
  result.variable = program_.variables.try_emplace(name, program_.variables.size()).first->second;
  if (result.variable <= kKwargs) ++mentions_.at(result.variable);
  return result;
}

Expression ExpressionParser::target() {
  const Level level(*this);
  Expression all = node(Expression::Kind::kTuple);
  do {
    if (!all.operands.empty() && (sees(")") || sees("in") || sees("="))) break;
    if (accept("(")) {
      add(all, target());
      expect(")");
    } else if (sees(".", 1)) {
      Expression attribute = around(Expression::Kind::kAttribute, variable());
      expect(".");
      attribute.constant = text(expect(Token::Kind::kName, "a name").text).constant;
      add(all, std::move(attribute));
    } else {
      add(all, variable());
    }
    if (all.operands.size() == 1 && !sees(",")) return std::move(all.operands[0]);
  } while (accept(","));
  return all;
}

Expression ExpressionParser::tuple(bool has_conditional) {
  const auto item = [&] { return has_conditional ? expression() : logical(Expression::Kind::kOr); };
  Expression first = item();
  if (!sees(",")) return first;
  Expression all = around(Expression::Kind::kTuple, std::move(first));
  while (accept(",") && !sees(")") && peek().kind != Token::Kind::kTagEnd) add(all, item());
  return all;
}

Expression ExpressionParser::expression() {
  const Level level(*this);
  Expression value = logical(Expression::Kind::kOr);
  while (accept("if")) {
    value = around(Expression::Kind::kConditional, std::move(value));
    add(value, logical(Expression::Kind::kOr));
    if (accept("else")) add(value, expression());
  }
  return value;
}

Expression ExpressionParser::logical(Expression::Kind kind) {
  const auto operand = [&] {
    return kind == Expression::Kind::kOr ? logical(Expression::Kind::kAnd) : negation();
  };
  Expression value = operand();
  while (accept(kind == Expression::Kind::kOr ? "or" : "and")) {
    value = around(kind, std::move(value));
    add(value, operand());
  }
  return value;
}

Expression ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Level level(*this);
  return around(Expression::Kind::kNot, negation());
}

Expression ExpressionParser::comparison() {
  Expression all = around(Expression::Kind::kComparison, binary(kComparisons + 1));
  while (const std::optional<Operator> sign = accept_sign(*this, kComparisons)) {
    all.signs.push_back(*sign);
    add(all, binary(kComparisons + 1));
  }
  return all.signs.empty() ? std::move(all.operands[0]) : std::move(all);
}

// Unlike Python's, Jinja's ** groups from the left, and binds less tightly than a minus sign.
Expression ExpressionParser::binary(int precedence) {
  if (precedence > kHighest) return unary(true);
  Expression value = binary(precedence + 1);
  while (const std::optional<Operator> sign = accept_sign(*this, precedence)) {
    value = around(Expression::Kind::kBinary, std::move(value));
    value.signs = {*sign};
    add(value, binary(precedence + 1));
  }
  return value;
}

Expression ExpressionParser::unary(bool has_filters) {
  Expression value;
  if (const std::optional<Operator> sign = accept_sign(*this, 1)) {
    const Level level(*this);
    value = around(Expression::Kind::kSigned, unary(false));
    value.signs = {*sign};
  } else {
    value = postfix(primary());
  }
  while (has_filters) {
    if (accept("|")) {
      value = filter(std::move(value));
    } else if (accept("is")) {
      value = accept("not") ? around(Expression::Kind::kNot, test(std::move(value))) : test(std::move(value));
    } else if (sees("(")) {
      value = around(Expression::Kind::kCall, std::move(value));
      arguments(value);
    } else {
      break;
    }
  }
  return value;
}

Expression ExpressionParser::primary() {
  Expression value = node(Expression::Kind::kConstant);
  if (accept("true") || accept("True")) {
    value.constant = {true};
  } else if (accept("false") || accept("False")) {
    value.constant = {false};
  } else if (accept("none") || accept("None")) {
    value.constant = {None{}};
  } else if (peek().kind == Token::Kind::kName) {
    value = variable();
  } else if (peek().kind == Token::Kind::kString) {
    std::string bytes;
    while (peek().kind == Token::Kind::kString) bytes += tokens_[next_++].text;
    value = text(std::move(bytes));
  } else if (accept("(")) {
    value = sees(")") ? node(Expression::Kind::kTuple) : tuple();
    expect(")");
  } else if (const bool is_list = accept("["); is_list || accept("{")) {
    value.kind = is_list ? Expression::Kind::kList : Expression::Kind::kDict;
    const std::string_view closing = is_list ? "]" : "}";
    do {
      if (sees(closing)) break;
      add(value, expression());
      if (is_list) continue;
      expect(":");
      add(value, expression());
    } while (accept(","));
    expect(closing);
  } else {
    value = number();
  }
  return value;
}

Expression ExpressionParser::number() {
  Expression value = node(Expression::Kind::kConstant);
  if (peek().kind == Token::Kind::kFloat) {
    value.constant = {std::strtod(tokens_[next_++].text.c_str(), nullptr)};
    return value;
  }
  const std::string& written = expect(Token::Kind::kInteger, "a value").text;
  const size_t prefix = written.size() > 1 ? std::string_view("bBoOxX").find(written[1]) : std::string::npos;
  const int base = prefix == std::string::npos ? 10 : std::array{2, 8, 16}.at(prefix / 2);
  const char* end = written.data() + written.size();
  int64_t integer = 0;
  const auto read = std::from_chars(written.data() + (base == 10 ? 0 : 2), end, integer, base);
  if (read.ec != std::errc() || read.ptr != end)
    throw InputError(excerpt(written) + " is not an integer of at most 64 bits");
  value.constant = {integer};
  return value;
}

Expression ExpressionParser::postfix(Expression value) {
  while (true) {
    if (accept(".")) {
      const bool is_index = peek().kind == Token::Kind::kInteger;
      value = around(is_index ? Expression::Kind::kItem : Expression::Kind::kAttribute, std::move(value));
      if (is_index) add(value, number());
      if (!is_index) value.constant = text(expect(Token::Kind::kName, "a name").text).constant;
    } else if (accept("[")) {
      value = subscript(std::move(value));
      expect("]");
    } else if (sees("(")) {
      value = around(Expression::Kind::kCall, std::move(value));
      arguments(value);
    } else {
      return value;
    }
  }
}

Expression ExpressionParser::subscript(Expression value) {
  Expression none = node(Expression::Kind::kConstant);
  none.constant = {None{}};
  Expression result = around(Expression::Kind::kItem, std::move(value));
  add(result, sees(":") ? none : tuple());
  if (!accept(":")) return result;
  result.kind = Expression::Kind::kSlice;
  add(result, sees(":") || sees("]") ? none : expression());
  add(result, accept(":") && !sees("]") ? expression() : none);
  return result;
}

std::string ExpressionParser::dotted_name() {
  std::string name = expect(Token::Kind::kName, "a name").text;
  while (accept(".")) name += '.' + expect(Token::Kind::kName, "a name").text;
  return name;
}

// An unknown filter or test is refused only when it is reached, as Jinja does inside a condition.
Expression ExpressionParser::filter(Expression value) {
  Expression result = around(Expression::Kind::kFilter, std::move(value));
  const std::string name = dotted_name();
  result.constant = text(name).constant;
  result.builtin = find_filter(name);
  if (sees("(")) arguments(result);
  return result;
}

Expression ExpressionParser::test(Expression value) {
  Expression result = around(Expression::Kind::kTest, std::move(value));
  const std::string name = dotted_name();
  result.constant = text(name).constant;
  result.builtin = find_test(name);
  const bool sees_value =
      (peek().kind >= Token::Kind::kName && peek().kind <= Token::Kind::kFloat) || sees("[") || sees("{");
  if (sees("(")) {
    arguments(result);
  } else if (sees_value && !sees("else") && !sees("or") && !sees("and")) {
    add(result, postfix(primary()));
    result.keywords.emplace_back();
  }
  return result;
}

void ExpressionParser::arguments(Expression& call) {
  expect("(");
  do {
    if (sees(")")) break;
    std::string keyword;
    if (sees("*") || sees("**")) {
      keyword = tokens_[next_++].text;
    } else if (sees("=", 1)) {
      keyword = expect(Token::Kind::kName, "a name").text;
      expect("=");
    }
    call.keywords.push_back(std::move(keyword));
    add(call, expression());
  } while (accept(","));
  expect(")");
}

}  // namespace trainer::jinja
