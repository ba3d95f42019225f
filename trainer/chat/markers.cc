#include "trainer/chat/markers.h"

#include <algorithm>
#include <functional>

#include "core/utf8.h"
#include "trainer/tokenizer/pipeline.h"

namespace trainer {
namespace {

constexpr size_t kLongestSpelledMarker = 64;
constexpr std::string_view kSpaces = " \t\r\n";

bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }
bool is_letter(char byte) { return (byte | 0x20) >= 'a' && (byte | 0x20) <= 'z'; }

}  // namespace

Markers::Markers(const Tokenizer& tokenizer, std::string_view text) {
  for (const auto& [spelling, token] : tokenizer.pipeline().added) {
    if (spelling.empty() || trim_start(spelling).size() < spelling.size()) continue;
    const bool is_stop = std::ranges::count(tokenizer.stop_tokens(), token.id) > 0;
    if (is_stop) stopping_.push_back(spelling);
    if (is_stop || jinja::find_text(text, spelling) != kNowhere) added_.push_back(spelling);
  }
  std::ranges::stable_sort(added_, std::greater{}, &std::string::size);
}

std::string_view Markers::at_start(std::string_view text) const {
  for (const std::string& token : added_) {
    if (text.starts_with(token)) return text.substr(0, token.size());
  }
  if (!text.starts_with('<') && !text.starts_with('[')) return {};
  const bool is_angled = text[0] == '<';
  const std::string_view near = text.substr(0, kLongestSpelledMarker);
  const size_t end = near.find_first_of(is_angled ? "<> \t\r\n" : "[] \t\r\n\"'{", 1);
  const bool is_closed = end != kNowhere && end > 1 && text[end] == (is_angled ? '>' : ']');
  return is_closed ? text.substr(0, end + 1) : std::string_view{};
}

std::vector<std::string_view> Markers::all_in(std::string_view text) const {
  std::vector<std::string_view> found;
  while (!text.empty()) {
    const std::string_view marker = at_start(text);
    if (!marker.empty()) found.push_back(marker);
    text.remove_prefix(std::max<size_t>(marker.size(), 1));
  }
  return found;
}

bool Markers::stops(std::string_view marker) const { return std::ranges::count(stopping_, marker) > 0; }

std::string_view Markers::first_unit(std::string_view text) const {
  if (const std::string_view marker = at_start(text); !marker.empty()) return marker;
  for (const auto belongs : {is_digit, is_letter}) {
    if (belongs(text[0])) return {text.begin(), std::ranges::find_if_not(text, belongs)};
  }
  return text.substr(0, character_size(text[0]));
}

size_t Markers::shared_start(std::string_view text, std::string_view other) const {
  size_t size = 0;
  while (size < text.size() && !other.empty()) {
    const std::string_view ours = first_unit(text.substr(size));
    const std::string_view theirs = first_unit(other);
    if (ours != theirs && !(is_digit(ours[0]) && is_digit(theirs[0]))) break;
    size += ours.size();
    other.remove_prefix(theirs.size());
  }
  return size;
}

std::string_view trim_start(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kSpaces), text.size()));
}

std::string_view trim_end(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

}  // namespace trainer
