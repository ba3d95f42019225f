// Reads what stands inside one tag of a chat template.
#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "trainer/chat/jinja_value.h"

namespace trainer::jinja {

// Holds the variables and the budget with which an expression is evaluated.
struct Context {
  Value look_up(const std::string& name);

  std::vector<Fields> scopes;  // The innermost scope comes last.
  Budget budget;
};

// Evaluating an expression, or any part of one, spends a step and the bytes of its result.
class Expression {
 public:
  template <typename Evaluate>
    requires(!std::same_as<Evaluate, Expression> && std::invocable<Evaluate, Context&>)
  Expression(Evaluate evaluate)  // NOLINT(google-explicit-constructor): it converts as std::function does.
      : evaluate_(std::make_shared<const std::function<Value(Context&)>>(std::move(evaluate))) {}

  Value operator()(Context& context) const;

 private:
  // The function is shared, so that building a larger expression does not copy the smaller ones.
  std::shared_ptr<const std::function<Value(Context&)>> evaluate_;
};

class Tag {
 public:
  // Takes the tag's words from `text`, up to `closer` and the sign before it, which stay.
  Tag(std::string_view& text, std::string_view closer);

  // Moves past the next word if it is this one.
  bool accept(std::string_view word);
  void expect(std::string_view word);
  std::string name();
  Expression expression();
  // Parses an expression without a trailing `if`.
  Expression alternatives();
  void expect_end() const;

 private:
  struct Word {
    std::string text;
    bool is_string = false;
  };
  struct Arguments {
    List values(Context& context) const;

    std::vector<Expression> expressions;
    std::vector<std::string> names;  // A positional argument has an empty name.
  };

  bool sees(std::string_view word) const;
  Expression conjunction();
  Expression negation();
  Expression binary(size_t level);
  Expression filtered();
  Expression postfix();
  Expression subscript(const Expression& value);
  Expression primary();
  Expression call(const std::string& function);
  Arguments arguments(std::string_view closer);

  std::vector<Word> words_;
  size_t next_ = 0;
  int depth_ = 0;
};

}  // namespace trainer::jinja
