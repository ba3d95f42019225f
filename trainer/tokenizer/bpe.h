// Applies byte-pair encoding to single words. Threads share the tables, and each has its own WordEncoder.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace trainer {

inline constexpr int32_t kNoToken = -1;

// Words are a few bytes long, so a call into a library would cost more than the hashing.
uint64_t hash_word(std::string_view word);

// Maps a token's bytes to its id, in one flat hash table.
class TokenTable {
 public:
  explicit TokenTable(size_t capacity = 0);

  // Returns false if the text is there already.
  bool insert(std::string_view text, int32_t id);
  int32_t find(std::string_view text) const { return slots_[slot_of(text)].id; }

 private:
  struct Slot {
    uint32_t start = 0;
    uint32_t size = 0;
    int32_t id = kNoToken;
  };

  size_t slot_of(std::string_view text) const;

  std::string bytes_;
  std::vector<Slot> slots_;
};

class MergeTable {
 public:
  struct Merge {
    int32_t left = kNoToken;
    int32_t right = kNoToken;
    int32_t rank = 0;
    int32_t id = kNoToken;  // This is the id of the merged token, if the two merge.
  };

  explicit MergeTable(size_t capacity = 0);

  void insert(const Merge& merge) { slots_[slot_of(merge.left, merge.right)] = merge; }
  const Merge& find(int32_t left, int32_t right) const { return slots_[slot_of(left, right)]; }

 private:
  size_t slot_of(int32_t left, int32_t right) const;

  std::vector<Merge> slots_;
};

// A seam is a place between two characters that some merge joins. A word can be cut at any other place
// without changing its ids.
class Seams {
 public:
  void add_bytes(char before, char after) { bytes_.set(byte_pair(before, after)); }
  // Adds the last character of `left` with the first of `right`.
  void add_characters(std::string_view left, std::string_view right);
  // After this call only the bytes decide, which is needed if a merge joins a part of a character.
  void add_all_characters() { all_characters_ = true; }

  // A character starts at `at`, and another precedes it. The answer may wrongly be true, but never false.
  bool contains(std::string_view word, size_t at) const;

 private:
  static constexpr size_t kCharacterBits = 1 << 22;

  static size_t byte_pair(char before, char after) {
    return size_t{static_cast<uint8_t>(before)} << 8 | static_cast<uint8_t>(after);
  }
  static size_t character_pair(std::string_view left, std::string_view right);

  std::bitset<65536> bytes_;
  // A vocabulary as large as Gemma's joins most pairs of bytes outside ASCII, so characters are hashed too.
  std::vector<bool> characters_;
  bool all_characters_ = false;
};

struct Bpe {
  TokenTable tokens;
  MergeTable merges;
  // At byte level a word starts as its bytes. Otherwise it starts as its characters, with bytes for those
  // that have no token.
  bool byte_level = true;
  std::array<int32_t, 256> byte_ids{};
  Seams seams;  // They are not collected at byte level.
  int32_t unknown = kNoToken;
  bool fuse_unknown = false;
  bool ignore_merges = false;  // A word that is a token is taken whole.
};

class WordEncoder {
 public:
  explicit WordEncoder(const Bpe& bpe) : bpe_(bpe), cache_(kCachedWords) {}

  void append(std::string_view word, std::vector<int32_t>& ids);

 private:
  static constexpr size_t kCachedWords = 1 << 16;

  // An entry fills one cache line. A word evicts any other that falls on the same entry.
  struct alignas(64) CachedWord {
    uint8_t size = 0;
    uint8_t count = 0;
    std::array<char, 26> text{};
    std::array<int32_t, 9> ids{};
  };
  struct Symbol {
    int32_t id;
    int32_t previous;
    int32_t next;
  };

  void append_cached(std::string_view word, std::vector<int32_t>& ids);
  void spell(std::string_view word);
  void merge();

  const Bpe& bpe_;
  std::vector<CachedWord> cache_;
  std::vector<Symbol> symbols_;
  std::vector<uint64_t> candidates_;  // This heap orders possible merges by rank and then by place.
};

}  // namespace trainer
