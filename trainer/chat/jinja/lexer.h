// Cuts a template into tokens, and drops white space as Jinja does with trim_blocks and lstrip_blocks.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace trainer::jinja {

struct Token {
  enum class Kind : uint8_t {
    kData,  // This is text outside the tags.
    kOutputStart,
    kStatementStart,
    kTagEnd,
    kName,
    kString,
    kInteger,
    kFloat,
    kSign,
    kEnd,
  };

  Kind kind = Kind::kEnd;
  std::string text;  // A string has lost its quotes and escapes, and a number its underscores.
  int line = 1;
};

// The last token is a kEnd. An InputError names the line.
std::vector<Token> tokenize(std::string_view source);

// Returns a message that names the line of the template.
std::string at_line(int line, std::string_view cause);

}  // namespace trainer::jinja
