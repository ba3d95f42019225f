// The tokens that are found in a text as they stand, before it is cut into words.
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
  bool normalized = false;  // It is looked for after normalisation.
  bool single_word = false;
  bool strips_left = false;  // It swallows the white space on that side.
  bool strips_right = false;
};

class AddedTokenFinder {
 public:
  struct Match {
    size_t start = 0;
    size_t end = 0;
    int32_t id = 0;
  };

  explicit AddedTokenFinder(std::vector<AddedToken> tokens = {});

  // The leftmost from `offset` on, and the longest of those.
  std::optional<Match> find(std::string_view text, size_t offset) const;

 private:
  const AddedToken* longest_at(std::string_view text) const;

  std::vector<AddedToken> tokens_;  // Sorted by text.
  std::array<bool, 256> starts_{};
};

}  // namespace trainer
