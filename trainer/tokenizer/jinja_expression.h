// Reads what stands inside one tag of a chat template.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "trainer/tokenizer/jinja_value.h"

namespace trainer::jinja {

// The variables in sight, innermost last.
using Scopes = std::vector<Fields>;
using Expression = std::function<Value(const Scopes&)>;

Value look_up(const Scopes& scopes, const std::string& name);

class Tag {
 public:
  // Takes the tag's words from `text`, up to `closer` and the sign before it, which stay.
  Tag(std::string_view& text, std::string_view closer);

  // Moves past the next word if it is this one.
  bool accept(std::string_view word);
  void expect(std::string_view word);
  std::string name();
  Expression expression();
  // Without a trailing `if`.
  Expression alternatives();
  void expect_end() const;

 private:
  struct Word {
    std::string text;
    bool is_string = false;
  };
  struct Arguments {
    List values(const Scopes& scopes) const;

    std::vector<Expression> expressions;
    std::vector<std::string> names;  // Empty for those given by place.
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
