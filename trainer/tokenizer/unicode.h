// UTF-8: checking, stepping, white space and normalisation.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace trainer {

inline constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

inline bool is_continuation(char byte) { return (static_cast<uint8_t>(byte) & 0xc0) == 0x80; }

// The length of the character that a byte starts.
inline size_t character_size(char lead) {
  const auto byte = static_cast<uint8_t>(lead);
  if (byte < 0xe0) return byte < 0xc0 ? 1 : 2;
  if (byte < 0xf8) return byte < 0xf0 ? 3 : 4;
  return 1;
}

// The offset of the first byte that is not part of a whole, valid character, or npos.
size_t find_invalid_utf8(std::string_view text);

// Removes and returns the text of `bytes`, with U+FFFD for what is invalid. Unless `to_the_end`, a last
// character that more bytes could complete stays.
std::string take_text(std::string& bytes, bool to_the_end);

// The functions below need valid UTF-8.

int32_t first_code_point(std::string_view text);
int32_t last_code_point(std::string_view text);
bool is_white_space(int32_t code_point);
bool is_word_character(int32_t code_point);

// Removes the characters for which `drops(code point)` holds from one end.
template <typename Drops>
std::string_view strip_left(std::string_view text, const Drops& drops) {
  while (!text.empty() && drops(first_code_point(text))) text.remove_prefix(character_size(text.front()));
  return text;
}

template <typename Drops>
std::string_view strip_right(std::string_view text, const Drops& drops) {
  while (!text.empty() && drops(last_code_point(text))) {
    while (is_continuation(text.back())) text.remove_suffix(1);
    text.remove_suffix(1);
  }
  return text;
}

// Appends the NFC form of `text`.
void append_composed(std::string_view text, std::string& out, std::vector<int32_t>& scratch);

// Appends `text` with each `from`, which is not empty, as `to`.
void append_replaced(std::string_view text, std::string_view from, std::string_view to, std::string& out);

// The start of a value, in quotes, for a message.
std::string excerpt(std::string_view text);

}  // namespace trainer
