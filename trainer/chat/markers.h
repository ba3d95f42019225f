// Recognises turn markers, such as <|im_end|> and [/INST], in a template's own text.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "trainer/chat/jinja/text.h"
#include "trainer/tokenizer/tokenizer.h"

namespace trainer {

using jinja::kNowhere;

// A marker is an added token, or a word in angle or square brackets that the tokenizer spells in pieces.
class Markers {
 public:
  // Only the added tokens that occur in `text`, and the stop tokens, are looked for.
  Markers(const Tokenizer& tokenizer, std::string_view text);

  // Returns the marker that `text` starts with, or an empty view.
  std::string_view at_start(std::string_view text) const;
  // Returns the markers in `text`, as views of it.
  std::vector<std::string_view> all_in(std::string_view text) const;
  // Returns whether the tokenizer's files say that generation ends at this marker.
  bool stops(std::string_view marker) const;

  // Returns the size of the start of `text` that `other` has too. It never ends inside a marker or a word,
  // and any number matches any other, since some templates count turns or tool calls.
  size_t shared_start(std::string_view text, std::string_view other) const;

 private:
  std::string_view first_unit(std::string_view text) const;

  std::vector<std::string> added_;  // The longest comes first.
  std::vector<std::string> stopping_;
};

// These drop ASCII white space.
std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);

// Returns the offset in `text` just past `part`, which is a view of it.
inline size_t end_within(std::string_view text, std::string_view part) {
  return part.data() + part.size() - text.data();
}

}  // namespace trainer
