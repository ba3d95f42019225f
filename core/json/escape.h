// Escapes strings for commands that print a little JSON, without the JSON library's slow-to-compile header.
#pragma once

#include <string>

namespace trainer {

// Returns `text` as a JSON string, with its quotes. Bytes that are not UTF-8 become U+FFFD.
std::string json_string(const std::string& text);

}  // namespace trainer
