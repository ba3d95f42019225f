// Parses a template's statements.
#include <initializer_list>

#include "core/utf8.h"
#include "trainer/chat/jinja/expression_parser.h"

namespace trainer::jinja {
namespace {

class Parser {
 public:
  Parser(std::string_view source, Program& program) : in_(tokenize(source), program) {}

  Block whole() {
    try {
      return block({});
    } catch (const InputError& error) {
      throw InputError(at_line(in_.peek().line, error.what()));
    }
  }

 private:
  void end_tag() { in_.expect(Token::Kind::kTagEnd, "the end of the tag"); }

  // Parses up to the name of a tag among `closers`, or to the end if there are none.
  Block block(std::initializer_list<std::string_view> closers) {
    const ExpressionParser::Level level(in_);
    Block statements;
    while (in_.peek().kind != Token::Kind::kEnd) {
      Statement next{.line = in_.peek().line};
      const Token& token = in_.expect(in_.peek().kind, "");
      if (token.kind == Token::Kind::kData) {
        next.expressions.push_back(in_.text(token.text));
      } else if (token.kind == Token::Kind::kOutputStart) {
        next.expressions.push_back(in_.tuple());
        end_tag();
      } else if (std::ranges::any_of(closers, [&](std::string_view name) { return in_.sees(name); })) {
        return statements;
      } else {
        statement(next);
        end_tag();
      }
      statements.push_back(std::move(next));
    }
    if (closers.size() > 0) throw InputError("an " + std::string(*closers.begin()) + " is missing");
    return statements;
  }

  // Ends the opening tag, and adds the block that follows it.
  void body(Statement& statement, std::initializer_list<std::string_view> closers) {
    in_.accept(":");
    end_tag();
    statement.blocks.push_back(block(closers));
  }

  void closed_body(Statement& statement, std::string_view closer) {
    body(statement, {closer});
    in_.expect(closer);
  }

  // Jinja makes a function of such a body, so a `break` in it cannot reach a loop outside.
  void function_body(Statement& statement, std::string_view closer) {
    const bool was_in_loop = std::exchange(is_in_loop_, false);
    const int varargs = in_.mentions(kVarargs);
    const int kwargs = in_.mentions(kKwargs);
    closed_body(statement, closer);
    statement.takes_varargs = in_.mentions(kVarargs) > varargs;
    statement.takes_kwargs = in_.mentions(kKwargs) > kwargs;
    is_in_loop_ = was_in_loop;
  }

  void statement(Statement& result) {
    const std::string& name = in_.expect(Token::Kind::kName, "the name of a tag").text;
    if (name == "if") return choice(result);
    if (name == "for") return loop(result);
    if (name == "set") return assignment(result);
    if (name == "with") return with(result);
    if (name == "macro") {
      result.kind = Statement::Kind::kMacro;
      result.expressions.push_back(in_.variable());
      parameters(result);
      function_body(result, "endmacro");
    } else if (name == "call") {
      result.kind = Statement::Kind::kCall;
      if (in_.sees("(")) parameters(result);
      result.expressions.push_back(in_.expression());
      if (result.expressions[0].kind != Expression::Kind::kCall)
        throw InputError("a call block needs a call");
      function_body(result, "endcall");
    } else if (name == "filter") {
      result.kind = Statement::Kind::kFilter;
      result.expressions.push_back(filters(in_.filter(in_.node(Expression::Kind::kBody))));
      closed_body(result, "endfilter");
    } else if (name == "generation") {
      result.kind = Statement::Kind::kGeneration;
      function_body(result, "endgeneration");
    } else if (name == "break" || name == "continue") {
      if (!is_in_loop_) throw InputError("a " + name + " is outside any loop");
      result.kind = name == "break" ? Statement::Kind::kBreak : Statement::Kind::kContinue;
    } else if (name == "print") {
      result.expressions.push_back(in_.expression());
    } else if (name.starts_with("end") || name == "else" || name == "elif") {
      throw InputError("the tag " + excerpt(name) + " is out of place");
    } else {
      unsupported("the tag " + excerpt(name));
    }
  }

  void choice(Statement& result) {
    result.kind = Statement::Kind::kIf;
    do {
      result.expressions.push_back(in_.tuple(false));
      body(result, {"endif", "elif", "else"});
    } while (in_.accept("elif"));
    otherwise(result, "endif");
  }

  void otherwise(Statement& result, std::string_view closer) {
    if (in_.accept("else")) return closed_body(result, closer);
    result.blocks.emplace_back();
    in_.expect(closer);
  }

  void loop(Statement& result) {
    result.kind = Statement::Kind::kFor;
    result.expressions.push_back(in_.target());
    in_.expect("in");
    result.expressions.push_back(in_.tuple(false));
    if (in_.accept("if")) result.expressions.push_back(in_.expression());
    result.is_recursive = in_.accept("recursive");
    const bool was_in_loop = std::exchange(is_in_loop_, true);
    body(result, {"endfor", "else"});
    is_in_loop_ = was_in_loop;
    otherwise(result, "endfor");
  }

  void assignment(Statement& result) {
    result.expressions.push_back(in_.target());
    if (in_.accept("=")) {
      result.kind = Statement::Kind::kSet;
      result.expressions.push_back(in_.tuple());
      return;
    }
    result.kind = Statement::Kind::kSetBlock;
    result.expressions.push_back(filters(in_.node(Expression::Kind::kBody)));
    closed_body(result, "endset");
  }

  void with(Statement& result) {
    result.kind = Statement::Kind::kWith;
    while (in_.peek().kind != Token::Kind::kTagEnd) {
      if (!result.expressions.empty()) in_.expect(",");
      result.expressions.push_back(in_.target());
      in_.expect("=");
      result.expressions.push_back(in_.expression());
    }
    closed_body(result, "endwith");
  }

  Expression filters(Expression value) {
    while (in_.accept("|")) value = in_.filter(std::move(value));
    return value;
  }

  void parameters(Statement& result) {
    in_.expect("(");
    while (!in_.accept(")")) {
      if (!result.parameters.empty()) in_.expect(",");
      result.parameters.push_back({in_.variable()});
      if (in_.accept("=")) result.parameters.back().fallback = in_.expression();
    }
  }

  ExpressionParser in_;
  bool is_in_loop_ = false;
};

}  // namespace

void parse(std::string_view source, Program& program) { program.body = Parser(source, program).whole(); }

}  // namespace trainer::jinja
