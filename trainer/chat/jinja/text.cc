#include "trainer/chat/jinja/text.h"

#include <utf8proc.h>

#include <array>
#include <cstring>
#include <utility>

#include "trainer/tokenizer/unicode.h"

namespace trainer::jinja {
namespace {

constexpr size_t kMaxTextBytes = size_t{256} << 20;

bool is_cased(int32_t code_point) {
  return is_upper(code_point) || is_lower(code_point) ||
         utf8proc_category(code_point) == UTF8PROC_CATEGORY_LT;
}

bool starts_word(int32_t previous, Case wanted) {
  if (previous < 0) return true;
  if (wanted == Case::kTitle) return !is_cased(previous);
  return wanted == Case::kWords &&
         (is_space(previous) || std::u32string_view(U"-({[<").find(previous) != std::u32string_view::npos);
}

}  // namespace

std::string_view Text::characters(size_t first, size_t last, Budget& budget) const {
  const std::string_view all = bytes;
  if (length == all.size()) return all.substr(first, last - first);
  size_t start = 0;
  for (size_t i = 0; i < first; ++i) start += character_size(all[start]);
  size_t end = start;
  for (size_t i = first; i < last; ++i) end += character_size(all[end]);
  budget.spend_bytes(end);
  return all.substr(start, end - start);
}

void TextBuilder::append(std::string_view bytes, Origin origin) {
  if (bytes.empty()) return;
  budget_.spend_bytes(bytes.size());
  const size_t start = text_.bytes.size();
  if (start + bytes.size() > kMaxTextBytes)
    throw LimitError("it makes a text of over 256 MiB, which is the limit");
  text_.bytes += bytes;
  if (origin == Origin{}) return;
  if (text_.runs.empty() || text_.runs.back().end != start || text_.runs.back().origin != origin) {
    budget_.spend_bytes(sizeof(Run));
    text_.runs.push_back({start, start, origin});
  }
  text_.runs.back().end += bytes.size();
}

void TextBuilder::append(const Text& text, std::string_view part) {
  text.for_each_piece(part, [&](std::string_view piece, Origin origin) { append(piece, origin); });
}

void TextBuilder::append_code_point(int32_t code_point, Origin origin) {
  if (!utf8proc_codepoint_valid(code_point)) throw InputError("a string has an invalid code point");
  std::array<utf8proc_uint8_t, 4> bytes{};
  const size_t size = utf8proc_encode_char(code_point, bytes.data());
  append({reinterpret_cast<const char*>(bytes.data()), size}, origin);
}

void TextBuilder::append_repeated(std::string_view bytes, int64_t count, Origin origin) {
  for (int64_t i = 0; i < count && !bytes.empty(); ++i) {
    budget_.spend_steps(1);
    append(bytes, origin);
  }
}

void TextBuilder::append_escaped(const Text& text) {
  if (text.is_markup) return append(text);
  static constexpr std::string_view kSpecial = "&<>'\"";
  static constexpr std::array<std::string_view, 5> kEntities = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  text.for_each_piece(text.bytes, [&](std::string_view piece, Origin origin) {
    for (const char& byte : piece) {
      const size_t special = kSpecial.find(byte);
      append(special == kNowhere ? std::string_view(&byte, 1) : kEntities.at(special), origin);
    }
  });
}

Text TextBuilder::take() {
  budget_.spend_bytes(sizeof(Text));
  text_.length = count_characters(text_.bytes);
  return std::exchange(text_, {});
}

size_t count_characters(std::string_view bytes) {
  return std::ranges::count_if(bytes, [](char byte) { return !is_continuation(byte); });
}

bool is_space(int32_t code_point) {
  return (code_point >= 0x1c && code_point <= 0x1f) || is_white_space(code_point);
}

bool is_alphabetic(int32_t code_point) {
  const utf8proc_category_t category = utf8proc_category(code_point);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO;
}

bool is_digit(int32_t code_point) { return utf8proc_category(code_point) == UTF8PROC_CATEGORY_ND; }
bool is_upper(int32_t code_point) { return utf8proc_category(code_point) == UTF8PROC_CATEGORY_LU; }
bool is_lower(int32_t code_point) { return utf8proc_category(code_point) == UTF8PROC_CATEGORY_LL; }

bool is_printable(int32_t code_point) {
  const utf8proc_category_t category = utf8proc_category(code_point);
  return code_point == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

size_t find_text(std::string_view text, std::string_view part) {
  if (part.empty()) return 0;
  if (text.empty()) return kNowhere;
  const void* found = ::memmem(text.data(), text.size(), part.data(), part.size());
  return found == nullptr ? kNowhere : static_cast<const char*>(found) - text.data();
}

std::string_view take_line(std::string_view& rest, bool keeps_end) {
  static constexpr std::u32string_view kLineEnds = U"\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029";
  const std::string_view end =
      strip_left(rest, [](int32_t c) { return kLineEnds.find(c) == std::u32string_view::npos; });
  const size_t size = rest.size() - end.size();
  size_t end_size = end.empty() ? 0 : character_size(end[0]);
  if (end.starts_with("\r\n")) end_size = 2;
  const std::string_view line = rest.substr(0, keeps_end ? size + end_size : size);
  rest.remove_prefix(size + end_size);
  return line;
}

Text change_case(const Text& text, Case wanted, Budget& budget) {
  budget.spend_steps(text.length);
  TextBuilder out(budget);
  int32_t previous = -1;
  text.for_each_piece(text.bytes, [&](std::string_view piece, Origin origin) {
    while (!piece.empty()) {
      const int32_t letter = first_code_point(piece);
      piece.remove_prefix(character_size(piece[0]));
      const bool titles = wanted == Case::kCapitalized || wanted == Case::kTitle;
      const bool raises = wanted == Case::kUpper || (wanted == Case::kSwapped && is_lower(letter)) ||
                          ((titles || wanted == Case::kWords) && starts_word(previous, wanted));
      // utf8proc maps a character to one character, whatever surrounds it.
      if (raises && letter == U'ß') {
        out.append(titles ? "Ss" : "SS", origin);
      } else if (raises) {
        out.append_code_point(titles ? utf8proc_totitle(letter) : utf8proc_toupper(letter), origin);
      } else if (letter == U'İ') {
        out.append("i\u0307", origin);
      } else if (letter == U'Σ' && previous >= 0 && is_cased(previous) &&
                 (piece.empty() || !is_cased(first_code_point(piece)))) {
        out.append("ς", origin);
      } else {
        out.append_code_point(utf8proc_tolower(letter), origin);
      }
      previous = letter;
    }
  });
  Text result = out.take();
  result.is_markup = text.is_markup && wanted != Case::kWords;
  return result;
}

}  // namespace trainer::jinja
