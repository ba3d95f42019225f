// A template's strings. Each byte remembers which input it was copied from, so that the caller can tell a
// message from the template's own text whatever the two say.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "trainer/chat/jinja/budget.h"

namespace trainer::jinja {

inline constexpr size_t kNowhere = std::string_view::npos;

struct Origin {
  bool operator==(const Origin&) const = default;

  int32_t source = 0;      // The caller numbers its inputs; 0 stands for the template.
  bool generated = false;  // This is set inside a `generation` block.
};

struct Run {
  size_t start = 0;
  size_t end = 0;
  Origin origin;
};

// The bytes are always valid UTF-8.
struct Text {
  // Calls `take(piece, origin)` for the consecutive pieces of `part`, which is a view of `bytes`.
  template <typename Take>
  void for_each_piece(std::string_view part, const Take& take) const {
    const std::string_view all = bytes;
    size_t at = part.data() - all.data();
    const size_t end = at + part.size();
    for (auto run = std::ranges::upper_bound(runs, at, {}, &Run::end);
         at < end && run != runs.end() && run->start < end; ++run) {
      if (run->start > at) take(all.substr(at, run->start - at), Origin{});
      const size_t start = std::max(at, run->start);
      at = std::min(end, run->end);
      take(all.substr(start, at - start), run->origin);
    }
    if (at < end) take(all.substr(at, end - at), Origin{});
  }

  // Returns the characters from `first` up to `last`, which are within the text.
  std::string_view characters(size_t first, size_t last, Budget& budget) const;

  std::string bytes;
  std::vector<Run> runs;  // They are in order, and bytes of the default origin are in none.
  size_t length = 0;      // This counts characters.
  // The filter `safe` sets this. Jinja then escapes as HTML what is added to the text with `+`.
  bool is_markup = false;
};

class TextBuilder {
 public:
  explicit TextBuilder(Budget& budget) : budget_(budget) {}

  void append(std::string_view bytes, Origin origin = {});
  // `part` is a view of the bytes of `text`.
  void append(const Text& text, std::string_view part);
  void append(const Text& text) { append(text, text.bytes); }
  void append_code_point(int32_t code_point, Origin origin = {});
  void append_repeated(std::string_view bytes, int64_t count, Origin origin = {});
  // Escapes the text as HTML, unless it is markup already.
  void append_escaped(const Text& text);

  Budget& budget() const { return budget_; }
  Text take();

 private:
  Budget& budget_;
  Text text_;
};

size_t count_characters(std::string_view bytes);

// These follow Python's `str`.
bool is_space(int32_t code_point);
bool is_alphabetic(int32_t code_point);
bool is_digit(int32_t code_point);
bool is_upper(int32_t code_point);
bool is_lower(int32_t code_point);
bool is_printable(int32_t code_point);

// Takes linear time whatever the two texts are, which std::string_view::find does not.
size_t find_text(std::string_view text, std::string_view part);

// Removes the first line, with its end, from `rest`. Returns it, with its end if `keeps_end`.
std::string_view take_line(std::string_view& rest, bool keeps_end);

// kTitle starts a word after any character without case, as `str.title` does, and kWords only after white
// space, a hyphen or an opening bracket, as Jinja's filter `title` does.
enum class Case : uint8_t { kLower, kUpper, kCapitalized, kTitle, kWords, kSwapped };
Text change_case(const Text& text, Case wanted, Budget& budget);

}  // namespace trainer::jinja
