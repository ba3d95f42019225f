// Evaluates a template's tree.
#include "trainer/chat/jinja/template.h"

#include "core/utf8.h"
#include "trainer/chat/jinja/lexer.h"
#include "trainer/chat/jinja/printing.h"
#include "trainer/chat/jinja/scopes.h"
#include "trainer/chat/jinja/syntax.h"

namespace trainer::jinja {
namespace {

constexpr size_t kMaxSourceBytes = size_t{256} << 10;
constexpr int kMaxDepth = 1000;  // This counts the blocks and expressions in progress.
constexpr size_t kStepsPerScope = 4;

using Scope = Scopes::Scope;

enum class Flow : uint8_t { kNext, kBreak, kContinue };

class Evaluator {
 public:
  explicit Evaluator(Budget budget) : budget_(budget), scopes_(budget_) {}

  Text render(const Program& program, const Variables& variables) {
    for (const auto& [name, value] : variables) {
      const auto used = program.variables.find(name);
      if (used != program.variables.end()) scopes_.set(used->second, value);
    }
    try {
      TextBuilder out(budget_);
      run(program.body, out);
      return out.take();
    } catch (const LimitError& error) {
      throw LimitError(at_line(line_, error.what()));
    } catch (const InputError& error) {
      throw InputError(at_line(line_, error.what()));
    }
  }

 private:
  // An error ends the rendering, so nothing need restore the depth after one.
  void descend() {
    budget_.spend_steps(1);
    if (++depth_ > kMaxDepth)
      throw LimitError("it nests calls, blocks and operators over 1,000 deep, which is the limit");
  }

  Flow run(const Block& block, TextBuilder& out) {
    descend();
    Flow flow = Flow::kNext;
    for (size_t i = 0; i < block.size() && flow == Flow::kNext; ++i) flow = run(block[i], out);
    --depth_;
    return flow;
  }

  Flow run(const Statement& statement, TextBuilder& out) {
    using Kind = Statement::Kind;
    const std::vector<Expression>& expressions = statement.expressions;
    budget_.spend_steps(1);
    line_ = statement.line;
    switch (statement.kind) {
      case Kind::kOutput:
        write_str(evaluate(expressions[0]), out);
        break;
      case Kind::kIf: {
        size_t taken = 0;
        while (taken < expressions.size() && !evaluate(expressions[taken]).truth()) ++taken;
        return run(statement.blocks[taken], out);
      }
      case Kind::kFor:
        return run_loop(statement, evaluate(expressions[1]), scopes_.current(), 1, out);
      case Kind::kSet:
        assign(expressions[0], evaluate(expressions[1]));
        break;
      case Kind::kSetBlock:
      case Kind::kFilter:
      case Kind::kGeneration:
        return run_captured(statement, out);
      case Kind::kMacro:
        assign(expressions[0], make_macro(statement));
        break;
      case Kind::kCall: {
        const Value function = evaluate(expressions[0].operands[0]);
        Arguments arguments = arguments_of(expressions[0]);
        arguments.named.emplace_back("caller", make_macro(statement));
        write_str(call(function, arguments), out);
        break;
      }
      case Kind::kWith: {
        Values values;
        for (size_t i = 1; i < expressions.size(); i += 2) values.push_back(evaluate(expressions[i]));
        const Scope scope(scopes_);
        for (size_t i = 0; i < values.size(); ++i) assign(expressions[2 * i], values[i]);
        return run(statement.blocks[0], out);
      }
      case Kind::kBreak:
        return Flow::kBreak;
      case Kind::kContinue:
        return Flow::kContinue;
    }
    return Flow::kNext;
  }

  // Runs a block whose text is set aside, to be marked, filtered or assigned.
  Flow run_captured(const Statement& statement, TextBuilder& out) {
    Value value;
    {
      const Scope scope(scopes_);
      TextBuilder captured(budget_);
      if (const Flow flow = run(statement.blocks[0], captured); flow != Flow::kNext) return flow;
      value = body_ = make_text(captured.take());
      if (!statement.expressions.empty()) value = evaluate(statement.expressions.back());
    }
    if (statement.kind == Statement::Kind::kSetBlock) {
      assign(statement.expressions[0], std::move(value));
    } else if (statement.kind == Statement::Kind::kFilter) {
      out.append(value.as_text());
    } else {
      value.text()->for_each_piece(value.text()->bytes, [&](std::string_view piece, Origin origin) {
        out.append(piece, {origin.source, true});
      });
    }
    return Flow::kNext;
  }

  Flow run_loop(const Statement& statement, const Value& items, uint64_t outer, int64_t depth,
                TextBuilder& out) {
    const Expression& target = statement.expressions[0];
    const auto loop = std::make_shared<Loop>(Loop{.items = items_of(items, budget_),
                                                  .depth = depth,
                                                  .nesting = nesting_of(items) + 1,
                                                  .statement = &statement,
                                                  .scope = outer});
    budget_.spend_bytes(loop->items.size() * sizeof(Value) / 8);
    Values untested;
    size_t tested = 0;
    if (statement.expressions.size() > 2) {
      untested = std::exchange(loop->items, {});
      loop->fetch = [&] {
        while (tested < untested.size()) {
          const Value& item = untested[tested++];
          const Scope scope(scopes_, outer);
          assign(target, item);
          if (!evaluate(statement.expressions[2]).truth()) continue;
          loop->items.push_back(item);
          return true;
        }
        return false;
      };
    }
    // Jinja runs the `else` block unless some round reached the end of the body.
    bool ended_a_round = false;
    for (size_t index = 0; loop->has(index); ++index) {
      budget_.spend_steps(kStepsPerScope);
      loop->index = index;
      const Scope scope(scopes_, outer);
      scopes_.set(kLoop, {loop});
      assign(target, loop->items[index]);
      const Flow flow = run(statement.blocks[0], out);
      if (flow == Flow::kBreak) break;
      if (flow == Flow::kNext) ended_a_round = true;
    }
    loop->fetch = nullptr;
    if (ended_a_round) return Flow::kNext;
    const Scope scope(scopes_, outer);
    return run(statement.blocks[1], out);
  }

  void assign(const Expression& target, Value value) {
    if (target.kind == Expression::Kind::kVariable) return scopes_.set(target.variable, std::move(value));
    if (target.kind == Expression::Kind::kAttribute) {
      const Value owner = evaluate(target.operands[0]);
      if (!owner.is<Namespace*>()) owner.refuse("given an attribute, as a namespace can");
      Entries& attributes = std::get<Namespace*>(owner.data)->attributes.entries;
      return set_entry(attributes, target.constant, std::move(value), budget_);
    }
    const Values items = items_of(value, budget_);
    if (items.size() != target.operands.size()) {
      throw InputError(std::to_string(items.size()) + " values are unpacked into " +
                       std::to_string(target.operands.size()) + " variables");
    }
    for (size_t i = 0; i < items.size(); ++i) assign(target.operands[i], items[i]);
  }

  Value make_macro(const Statement& statement) {
    budget_.spend_bytes(sizeof(Callable));
    return {std::make_shared<const Callable>(Callable{.macro = &statement, .scope = scopes_.current()})};
  }

  Arguments arguments_of(const Expression& call) {
    Arguments arguments;
    for (size_t i = 0; i < call.keywords.size(); ++i) {
      const std::string& keyword = call.keywords[i];
      Value value = evaluate(call.operands[i + 1]);
      if (keyword.empty()) {
        arguments.positional.push_back(std::move(value));
      } else if (keyword == "*") {
        const Values items = items_of(value, budget_);
        budget_.spend_bytes(items.size() * sizeof(Value));
        arguments.positional.insert(arguments.positional.end(), items.begin(), items.end());
      } else if (keyword == "**") {
        if (value.dict() == nullptr) value.refuse("unpacked with **");
        for (const auto& [key, item] : value.dict()->entries) {
          budget_.spend_bytes(sizeof(Text) + key.as_text().bytes.size());
          arguments.named.emplace_back(key.text()->bytes, item);
        }
      } else {
        budget_.spend_steps(keyword.size() / 64);
        arguments.named.emplace_back(keyword, std::move(value));
      }
    }
    return arguments;
  }

  Value call(const Value& function, const Arguments& arguments) {
    if (const Loop* loop = function.pointer<Loop>()) {
      if (!loop->statement->is_recursive || arguments.positional.size() != 1)
        throw InputError("only a recursive loop can be called, and with one value");
      TextBuilder out(budget_);
      run_loop(*loop->statement, arguments.positional[0], loop->scope, loop->depth + 1, out);
      return make_text(out.take());
    }
    const auto* callable = function.pointer<const Callable>();
    if (callable == nullptr) function.refuse("called");
    if (callable->macro != nullptr) return call_macro(*callable->macro, callable->scope, arguments);
    if (callable->builtin->run != nullptr) return (*callable->builtin)(callable->self, arguments, budget_);
    budget_.spend_bytes(sizeof(Namespace));
    return {&namespaces_.emplace_back(Namespace{{entries_from(arguments, budget_)}})};
  }

  Value call_macro(const Statement& macro, uint64_t outer, const Arguments& arguments) {
    const std::vector<Statement::Parameter>& parameters = macro.parameters;
    const Values& positional = arguments.positional;
    budget_.spend_steps(kStepsPerScope + parameters.size() * (1 + arguments.named.size()));
    const Scope scope(scopes_, outer);
    const size_t taken = std::min(positional.size(), parameters.size());
    Values varargs(positional.begin() + static_cast<ptrdiff_t>(taken), positional.end());
    if (!varargs.empty() && !macro.takes_varargs) throw InputError("a macro is given too many arguments");
    if (macro.takes_varargs)
      scopes_.set(kVarargs, make_sequence(std::move(varargs), budget_, Sequence::Kind::kTuple));
    Entries kwargs;
    for (const auto& [name, value] : arguments.named) {
      const auto has_name = [&](const auto& parameter) {
        return parameter.name.constant.text()->bytes == name;
      };
      if (std::any_of(parameters.begin() + static_cast<ptrdiff_t>(taken), parameters.end(), has_name))
        continue;
      if (name == "caller") {
        scopes_.set(kCaller, value);
        continue;
      }
      if (!macro.takes_kwargs) throw InputError("a macro cannot take the argument " + excerpt(name));
      set_entry(kwargs, make_text(name, budget_), value, budget_);
    }
    if (macro.takes_kwargs) scopes_.set(kKwargs, make_dict(std::move(kwargs), budget_));

    for (size_t i = 0; i < parameters.size(); ++i) {
      const auto& [name, fallback] = parameters[i];
      const Value* given = i < taken ? &positional[i] : arguments.find(name.constant.text()->bytes);
      if (given == nullptr && !fallback) assign(name, undefined(name));
      if (given != nullptr || fallback) assign(name, given != nullptr ? *given : evaluate(*fallback));
    }
    TextBuilder out(budget_);
    run(macro.blocks[0], out);
    return make_text(out.take());
  }

  static Value undefined(const Expression& variable) {
    return {Undefined{std::get<TextPointer>(variable.constant.data)}};
  }

  Value look_up(const Expression& variable) {
    if (const Value* value = scopes_.find(variable.variable)) return *value;
    const Builtin* global = find_global(variable.constant.text()->bytes);
    return global != nullptr ? make_method(*global, {}) : undefined(variable);
  }

  Values evaluate_all(const std::vector<Expression>& expressions) {
    Values values;
    values.reserve(expressions.size());
    for (const Expression& expression : expressions) values.push_back(evaluate(expression));
    return values;
  }

  Value evaluate(const Expression& expression) {
    descend();
    const int outer_line = std::exchange(line_, expression.line);
    Value value = compute(expression);
    line_ = outer_line;
    --depth_;
    return value;
  }

  Value compute(const Expression& expression) {
    using Kind = Expression::Kind;
    const std::vector<Expression>& operands = expression.operands;
    switch (expression.kind) {
      case Kind::kConstant:
        return expression.constant;
      case Kind::kVariable:
        return look_up(expression);
      case Kind::kBody:
        return body_;
      case Kind::kList:
        return make_sequence(evaluate_all(operands), budget_);
      case Kind::kTuple:
        return make_sequence(evaluate_all(operands), budget_, Sequence::Kind::kTuple);
      case Kind::kDict: {
        const Values values = evaluate_all(operands);
        Entries entries;
        for (size_t i = 0; i < values.size(); i += 2) set_entry(entries, values[i], values[i + 1], budget_);
        return make_dict(std::move(entries), budget_);
      }
      case Kind::kSlice: {
        const Values values = evaluate_all(operands);
        return get_slice(values[0], values[1], values[2], values[3], budget_);
      }
      case Kind::kConditional:
        if (evaluate(operands[1]).truth()) return evaluate(operands[0]);
        return operands.size() > 2 ? evaluate(operands[2]) : Value{};
      default:
        return continue_from(evaluate(operands[0]), expression);
    }
  }

  // Finishes an expression whose first operand has been evaluated.
  Value continue_from(Value first, const Expression& expression) {
    using Kind = Expression::Kind;
    const std::vector<Expression>& operands = expression.operands;
    switch (expression.kind) {
      case Kind::kAttribute:
        return get_attribute(first, expression.constant, budget_);
      case Kind::kItem:
        return get_item(first, evaluate(operands[1]), budget_);
      case Kind::kCall:
        return call(first, arguments_of(expression));
      case Kind::kFilter:
      case Kind::kTest:
        if (expression.builtin != nullptr)
          return (*expression.builtin)(first, arguments_of(expression), budget_);
        unsupported((expression.kind == Kind::kTest ? "the test " : "the filter ") +
                    excerpt(expression.constant.text()->bytes));
      case Kind::kNot:
        return {!first.truth()};
      case Kind::kSigned:
        if (!first.is_number()) first.refuse("given a sign");
        return apply(Operator::kMultiply, first, {expression.signs[0] == Operator::kAdd ? 1 : -1}, budget_);
      case Kind::kAnd:
      case Kind::kOr:
        return first.truth() == (expression.kind == Kind::kOr) ? first : evaluate(operands[1]);
      case Kind::kBinary:
        return apply(expression.signs[0], first, evaluate(operands[1]), budget_);
      default:
        for (size_t i = 0; i < expression.signs.size(); ++i) {
          Value second = evaluate(operands[i + 1]);
          if (!apply(expression.signs[i], first, second, budget_).truth()) return {false};
          first = std::move(second);
        }
        return {true};
    }
  }

  Budget budget_;
  Scopes scopes_;
  std::deque<Namespace> namespaces_;
  Value body_;  // A chain of filters reads this text of its block before it evaluates anything else.
  int line_ = 1;
  int depth_ = 0;
};

}  // namespace

Template::Template(std::string_view source) {
  if (source.size() > kMaxSourceBytes) throw InputError("it is over 256 KiB long, which is the limit");
  if (find_invalid_utf8(source) != kNowhere) throw InputError("it is not UTF-8");
  const auto program = std::make_shared<Program>();
  parse(source, *program);
  program_ = program;
}

Text Template::render(const Variables& variables, Budget budget) const {
  return Evaluator(budget).render(*program_, variables);
}

}  // namespace trainer::jinja
