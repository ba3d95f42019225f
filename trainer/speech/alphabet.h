// Converts between words and the tokens that a speech model emits.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace trainer {

// Spells words as tokens: as its file says, or else as their letters and the separator.
class Lexicon {
 public:
  explicit Lexicon(std::string separator) : separator_(std::move(separator)) {}

  // Each line is a word and its tokens. A word's first spelling counts.
  void read(const std::string& path);
  // The result points into `transcript` and this object.
  std::vector<std::string_view> spell(std::string_view transcript) const;

 private:
  std::string separator_;
  std::map<std::string, std::vector<std::string>, std::less<>> spellings_;
};

// Reads a file that has one token on each line.
std::vector<std::string> read_tokens(const std::string& path);

class Alphabet {
 public:
  Alphabet() = default;
  Alphabet(std::vector<std::string> tokens, std::string separator);

  const std::vector<std::string>& tokens() const { return tokens_; }
  const std::string& separator() const { return separator_; }
  int32_t blank() const { return static_cast<int32_t>(tokens_.size()); }
  int64_t classes() const { return blank() + 1; }

  // An unknown token is an InputError, except that a last separator may be left out.
  std::vector<int32_t> encode(std::span<const std::string_view> spelling) const;
  // Decodes a CTC path, which has a class for each frame: merges the repeats, and drops the blanks.
  std::vector<int32_t> collapse(std::span<const int32_t> path) const;
  // Removes the separators at both ends.
  std::span<const int32_t> trim(std::span<const int32_t> ids) const;
  // Joins the tokens, and cuts that at each separator, which may also be part of a token.
  std::vector<std::string> words(std::span<const int32_t> ids) const;

 private:
  std::vector<std::string> tokens_;
  std::string separator_;
  std::unordered_map<std::string, int32_t> ids_;
};

}  // namespace trainer
