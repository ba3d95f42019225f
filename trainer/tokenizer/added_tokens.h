// Finds a tokenizer's added tokens, which are matched literally before a text is cut into words.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace trainer {

struct AddedToken {
  std::string text;
  int32_t id = 0;
  bool normalized = false;  // If this is set, the token is matched after normalisation.
  bool single_word = false;
  bool strips_left = false;  // A token that strips a side swallows the white space there.
  bool strips_right = false;
  bool special = false;  // Decoding can leave a special token out.
};

// A token that a file beside tokenizer.json lists. If the tokenizer lacks it, it gets the next free id.
struct ListedToken {
  AddedToken token;
  bool overrides = false;  // If this is set, its options replace those that tokenizer.json gives it.
};

class AddedTokenFinder {
 public:
  struct Match {
    size_t start = 0;
    size_t end = 0;
    int32_t id = 0;
  };

  explicit AddedTokenFinder(std::vector<AddedToken> tokens = {});

  // Returns the leftmost match from `offset` on, and the longest of those that start there.
  std::optional<Match> find(std::string_view text, size_t offset) const;

 private:
  const AddedToken* longest_at(std::string_view text) const;

  std::vector<AddedToken> tokens_;  // The tokens are sorted by text.
  std::array<bool, 256> starts_{};
};

}  // namespace trainer
