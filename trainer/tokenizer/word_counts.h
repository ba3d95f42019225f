// Counts the words of a corpus on many threads, as the first half of training a tokenizer.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <future>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "trainer/tokenizer/added_tokens.h"
#include "trainer/tokenizer/pattern.h"

namespace trainer {

// Maps words to how often they occur, in one flat hash table.
class WordCounts {
 public:
  void add(std::string_view word, int64_t count);

  // Returns the total length of the different words.
  size_t bytes() const { return bytes_.size(); }
  size_t size() const { return size_; }

  // Calls `visit(word, count)` for each word, in no particular order.
  template <typename Visit>
  void for_each(const Visit& visit) const {
    for (const Slot& slot : slots_) {
      if (slot.count > 0) visit(word_of(slot), slot.count);
    }
  }

 private:
  struct Slot {
    uint32_t start = 0;
    uint32_t size = 0;
    int64_t count = 0;  // This is 0 in a free slot.
  };

  std::string_view word_of(const Slot& slot) const { return {bytes_.data() + slot.start, slot.size}; }
  Slot& slot_of(std::string_view word);

  std::string bytes_;
  std::vector<Slot> slots_ = std::vector<Slot>(1024);
  size_t size_ = 0;
};

// Memory grows with the different words, not with the corpus or the threads.
class WordCounter {
 public:
  // A longer word is counted in parts, so this is also the length of the longest token.
  static constexpr size_t kMaxWordBytes = 256;
  static constexpr size_t kMaxTotalBytes = size_t{1} << 30;

  struct BadByte {
    int64_t line = 0;  // Lines are counted from 1 within the document.
    uint8_t byte = 0;
  };

  // The matches of the regular expression `words` are counted. The `skipped` texts only separate words.
  WordCounter(std::string_view words, std::span<const std::string> skipped, int threads);

  // Takes the next bytes of a document, which may end anywhere. Returns the first byte that is not UTF-8.
  std::optional<BadByte> add(std::string_view bytes, bool ends_document);

  // Waits for the threads. Each word is in one of the tables.
  std::vector<WordCounts> finish();

 private:
  static constexpr size_t kShards = 64;

  struct Batch {
    std::string text;
    std::vector<size_t> ends;  // No word runs across these offsets.
  };

  void submit();
  void count(const Batch& batch);
  void merge(const WordCounts& counts);

  Pattern words_;
  AddedTokenFinder skipped_;
  size_t threads_;
  std::string held_;  // These are the document's last bytes, which may be the start of a word.
  int64_t line_ = 1;  // `held_` starts on this line.
  Batch batch_;
  std::vector<WordCounts> shards_;
  std::array<std::mutex, kShards> locks_;
  std::atomic<size_t> total_bytes_ = 0;
  std::deque<std::future<void>> pending_;  // It comes last, so that the threads end before what they use.
};

}  // namespace trainer
