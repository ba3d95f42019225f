#include "trainer/tokenizer/added_tokens.h"

#include <algorithm>
#include <span>
#include <utility>

#include "core/utf8.h"
#include "trainer/tokenizer/unicode.h"

namespace trainer {

AddedTokenFinder::AddedTokenFinder(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::erase_if(tokens_, [](const AddedToken& token) { return token.text.empty(); });
  std::ranges::stable_sort(tokens_, {}, &AddedToken::text);
  for (const AddedToken& token : tokens_) starts_[static_cast<uint8_t>(token.text[0])] = true;
}

// Narrows the sorted tokens byte by byte, as a walk down a trie would.
const AddedToken* AddedTokenFinder::longest_at(std::string_view text) const {
  const AddedToken* longest = nullptr;
  std::span<const AddedToken> left = tokens_;
  for (size_t at = 0; at < text.size() && !left.empty(); ++at) {
    const auto byte_of = [at](const AddedToken& token) {
      return at < token.text.size() ? int{static_cast<uint8_t>(token.text[at])} : -1;
    };
    const auto range = std::ranges::equal_range(left, int{static_cast<uint8_t>(text[at])}, {}, byte_of);
    left = {range.begin(), range.end()};
    if (!left.empty() && left.front().text.size() == at + 1) longest = &left.front();
  }
  return longest;
}

std::optional<AddedTokenFinder::Match> AddedTokenFinder::find(std::string_view text, size_t offset) const {
  if (tokens_.empty()) return std::nullopt;
  for (size_t at = offset; at < text.size(); ++at) {
    const AddedToken* token = starts_[static_cast<uint8_t>(text[at])] ? longest_at(text.substr(at)) : nullptr;
    if (token == nullptr) continue;
    std::string_view before = text.substr(offset, at - offset);
    std::string_view after = text.substr(at + token->text.size());
    if (token->single_word && ((at > 0 && is_word_character(last_code_point(text.substr(0, at)))) ||
                               (!after.empty() && is_word_character(first_code_point(after))))) {
      at += token->text.size() - 1;
      continue;
    }
    if (token->strips_left) before = strip_right(before, is_white_space);
    if (token->strips_right) after = strip_left(after, is_white_space);
    return Match{offset + before.size(), text.size() - after.size(), token->id};
  }
  return std::nullopt;
}

}  // namespace trainer
