// Walks a template's tokens, and parses the expressions among them with Jinja's precedence.
#pragma once

#include <array>

#include "trainer/chat/jinja/lexer.h"
#include "trainer/chat/jinja/syntax.h"

namespace trainer::jinja {

class ExpressionParser {
 public:
  // Counts one level of blocks or brackets while it lives, and refuses too many.
  class Level {
   public:
    explicit Level(ExpressionParser& parser);
    ~Level() { --depth_; }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;

   private:
    int& depth_;
  };

  ExpressionParser(std::vector<Token> tokens, Program& program)
      : tokens_(std::move(tokens)), program_(program) {}

  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(next_ + ahead, tokens_.size() - 1)]; }
  // A `word` is a name or a sign.
  bool sees(std::string_view word, size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  const Token& expect(Token::Kind kind, std::string_view description);

  Expression expression();
  // Parses an expression, or several with commas as a tuple. Without `has_conditional`, it stops at an `if`.
  Expression tuple(bool has_conditional = true);
  Expression variable();
  // Parses what can be assigned to: a variable, a namespace's attribute, or a tuple of those.
  Expression target();
  // Parses one filter, after its bar, and applies it to `value`.
  Expression filter(Expression value);

  Expression node(Expression::Kind kind) const { return {.kind = kind, .line = peek().line}; }
  Expression text(std::string bytes);
  // Returns how often the tokens so far have named the variable.
  int mentions(ReservedVariable variable) const { return mentions_.at(variable); }

 private:
  [[noreturn]] void refuse(std::string_view expected) const;
  Expression around(Expression::Kind kind, Expression first) const;
  Expression logical(Expression::Kind kind);
  Expression negation();
  Expression comparison();
  Expression binary(int precedence);
  Expression unary(bool has_filters);
  Expression primary();
  Expression number();
  Expression postfix(Expression value);
  Expression subscript(Expression value);
  Expression test(Expression value);
  std::string dotted_name();
  void arguments(Expression& call);

  std::vector<Token> tokens_;
  Program& program_;
  size_t next_ = 0;
  int depth_ = 0;
  std::array<int, kKwargs + 1> mentions_{};
};

}  // namespace trainer::jinja
