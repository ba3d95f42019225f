// The tree that a template is parsed into.
#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "trainer/chat/jinja/builtins.h"
#include "trainer/chat/jinja/operators.h"

namespace trainer::jinja {

struct Expression {
  // The comments give each kind's operands.
  enum class Kind : uint8_t {
    kConstant,
    kVariable,
    kList,         // The items.
    kTuple,        // The items.
    kDict,         // A key and a value in turn.
    kAttribute,    // The object; `constant` is the name.
    kItem,         // The object and the key.
    kSlice,        // The object, the start, the stop and the step.
    kCall,         // The function, and the arguments.
    kFilter,       // The value, and the arguments.
    kTest,         // The value, and the arguments.
    kNot,          // The value.
    kSigned,       // The value; `signs` has its plus or minus.
    kAnd,          // Two values.
    kOr,           // Two values.
    kConditional,  // The value, the condition, and perhaps the other value.
    kBinary,       // Two values; `signs` has the operator.
    kComparison,   // Two values or more; `signs` has the operators between them.
    kBody,         // This stands for the text of the block that a filter is applied to.
  };

  Kind kind = Kind::kConstant;
  int line = 0;
  int height = 1;
  int variable = 0;  // This is an index into Program::variables.
  Value constant;    // For a variable, a filter or a test, this is its name.
  std::vector<Expression> operands;
  std::vector<Operator> signs;
  // Each argument has its keyword here, or "" if it has none, or "*" or "**" if it is unpacked.
  std::vector<std::string> keywords;
  const Builtin* builtin = nullptr;  // This is null if the filter or the test is unknown.
};

using Block = std::vector<Statement>;

struct Statement {
  // The comments give each kind's expressions, and then its blocks.
  enum class Kind : uint8_t {
    kOutput,      // The value.
    kIf,          // The conditions; a block for each, and one for `else`.
    kFor,         // The target, the items and perhaps a condition; the body, and the block for `else`.
    kSet,         // The target and the value.
    kSetBlock,    // The target, and filters around a kBody; the body.
    kFilter,      // Filters around a kBody; the body.
    kMacro,       // The macro's name; the body.
    kCall,        // The call; the body of `caller`.
    kWith,        // A target and a value in turn; the body.
    kGeneration,  // The body.
    kBreak,
    kContinue,
  };

  struct Parameter {
    Expression name;
    std::optional<Expression> fallback;
  };

  Kind kind = Kind::kOutput;
  int line = 0;
  std::vector<Expression> expressions;
  std::vector<Block> blocks;
  std::vector<Parameter> parameters;
  bool is_recursive = false;
  // A macro takes more arguments than it has parameters only if its body names `varargs` or `kwargs`.
  bool takes_varargs = false;
  bool takes_kwargs = false;
};

// The variables that Jinja itself sets have these indices.
enum ReservedVariable : int { kLoop, kCaller, kVarargs, kKwargs };

struct Program {
  Block body;
  std::map<std::string, int, std::less<>> variables = {
      {"loop", kLoop}, {"caller", kCaller}, {"varargs", kVarargs}, {"kwargs", kKwargs}};
  // The constants point into these without owning them, so threads that share a program share no counter.
  std::deque<Text> texts;
};

// Fills an empty `program`. An InputError names the line.
void parse(std::string_view source, Program& program);

}  // namespace trainer::jinja
