// Turns bytes into text. Data files are UTF-8: no other encoding is guessed or converted.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace trainer {

inline bool is_continuation(char byte) { return (static_cast<uint8_t>(byte) & 0xc0) == 0x80; }

// Returns the length in bytes of the character that `lead` starts, or 1 if it can start none.
inline size_t character_size(char lead) {
  const auto byte = static_cast<uint8_t>(lead);
  if (byte < 0xe0) return byte < 0xc0 ? 1 : 2;
  if (byte < 0xf8) return byte < 0xf0 ? 3 : 4;
  return 1;
}

// Returns the offset of the first byte that is not part of a whole, valid character, or npos.
size_t find_invalid_utf8(std::string_view text);

std::string_view without_byte_order_mark(std::string_view text);

// Throws an InputError that names `path` if a file's first bytes are the byte-order mark of UTF-16.
void refuse_utf16(std::string_view start, const std::string& path);

// Removes and returns the text of `bytes`, with U+FFFD in place of each invalid sequence. Unless
// `to_the_end`, a last character that more bytes could complete stays in `bytes`.
std::string take_valid_utf8(std::string& bytes, bool to_the_end);

// Returns the start of a value in quotes, for a message.
std::string excerpt(std::string_view text);

}  // namespace trainer
