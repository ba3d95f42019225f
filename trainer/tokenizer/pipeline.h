// Holds what a tokenizer.json describes: added tokens, normalisers, pre-tokenizers, the BPE, and the tokens
// around a text.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "trainer/tokenizer/added_tokens.h"
#include "trainer/tokenizer/bpe.h"
#include "trainer/tokenizer/pattern.h"

namespace trainer {

struct Normalizer {
  enum class Kind : uint8_t { kCompose, kPrepend, kReplace };

  // Appends to `out`. With `continues`, the text is not the start of its piece.
  void apply(std::string_view text, bool continues, std::string& out, std::vector<int32_t>& scratch) const;

  Kind kind = Kind::kCompose;
  std::string from;
  std::string to;  // For kPrepend, this is the prefix.
};

// Rewrites each piece of the text, and then cuts it into smaller ones.
struct PreTokenizer {
  enum class Prefix : uint8_t { kNever, kFirst, kAlways };
  // These are the behaviours of the tokenizers library's Split.
  enum class Matches : uint8_t { kIsolated, kRemoved, kMergedWithPrevious, kMergedWithNext, kContiguous };

  std::string space = " ";  // Each space is replaced by this.
  // This says which pieces get a `space` before them, unless they start with one.
  Prefix prefix = Prefix::kNever;
  std::optional<Pattern> pattern;
  Matches matches = Matches::kIsolated;
  bool inverted = false;  // If this is set, what lies between the pattern's matches counts as the matches.
};

struct Pipeline {
  bool is_bytes = false;
  std::map<std::string, AddedToken, std::less<>> added;
  // This is set if the files beside tokenizer.json add tokens, or change how one is matched.
  std::optional<uint64_t> listed_digest;
  AddedTokenFinder raw_added;
  AddedTokenFinder normalized_added;
  std::vector<Normalizer> normalizers;
  std::vector<PreTokenizer> pre_tokenizers;
  Bpe bpe;
  std::vector<int32_t> before;  // The tokens `before` and `after` frame every text.
  std::vector<int32_t> after;

  std::vector<std::string> texts;  // This holds the text that each id decodes to.
  std::vector<bool> special;
  bool drops_first_space = false;  // If this is set, decoding drops a leading space.

  std::optional<int32_t> end_token;
  std::vector<int32_t> stop_tokens;
  uint64_t digest = 0;
};

// Leaves `end_token`, `stop_tokens` and `digest` for the caller to fill. Its InputErrors name no file.
Pipeline read_pipeline(std::string_view json, std::span<const ListedToken> listed = {});

}  // namespace trainer
