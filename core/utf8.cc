#include "core/utf8.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <cstring>

#include "core/error.h"

namespace trainer {
namespace {

// Returns the length of the valid character at the start of `text`, or 0 if there is none.
size_t valid_character_size(std::string_view text) {
  int32_t code_point = 0;
  const auto size =
      utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code_point);
  return size > 0 ? static_cast<size_t>(size) : 0;
}

// Returns how many leading bytes of an invalid sequence could still have become a character. Unicode replaces
// such a "maximal subpart" by a single U+FFFD, and so does the tokenizers library.
size_t maximal_subpart_size(std::string_view text) {
  const size_t size = character_size(text.front());
  for (size_t count = std::min(text.size(), size - 1); count > 0; --count) {
    // Every prefix of a character is completed by the lowest continuation byte or by the highest.
    for (const char filler : {'\x80', '\xbf'}) {
      if (valid_character_size(std::string(text.substr(0, count)).append(size - count, filler)) > 0)
        return count;
    }
  }
  return 0;
}

}  // namespace

size_t find_invalid_utf8(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    // Every byte of a corpus passes through here, so ASCII is skipped eight bytes at a time.
    uint64_t eight = 0x80;
    if (text.size() - at >= sizeof eight) std::memcpy(&eight, text.data() + at, sizeof eight);
    const size_t size =
        (eight & 0x8080808080808080) == 0 ? sizeof eight : valid_character_size(text.substr(at));
    if (size == 0) return at;
    at += size;
  }
  return std::string_view::npos;
}

std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  return text.starts_with(kMark) ? text.substr(kMark.size()) : text;
}

void refuse_utf16(std::string_view start, const std::string& path) {
  if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff")) {
    throw InputError(fmt::format("{}: this text is UTF-16; save it as UTF-8", path));
  }
}

std::string take_valid_utf8(std::string& bytes, bool to_the_end) {
  std::string text;
  std::string_view rest = bytes;
  while (true) {
    const std::string_view valid = rest.substr(0, find_invalid_utf8(rest));
    text += valid;
    rest.remove_prefix(valid.size());
    if (rest.empty()) break;
    const size_t count = maximal_subpart_size(rest);
    if (count == rest.size() && !to_the_end) break;
    text += "\ufffd";
    rest.remove_prefix(std::max<size_t>(count, 1));
  }
  bytes.erase(0, bytes.size() - rest.size());
  return text;
}

std::string excerpt(std::string_view text) {
  constexpr size_t kShown = 60;
  std::string start(text.substr(0, kShown));
  return fmt::format("{:?}{}", take_valid_utf8(start, text.size() <= kShown),
                     text.size() > kShown ? "..." : "");
}

}  // namespace trainer
