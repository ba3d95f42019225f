#include "trainer/tokenizer/word_counts.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/text.h"
#include "core/utf8.h"
#include "trainer/tokenizer/bpe.h"

namespace trainer {
namespace {

constexpr size_t kBatchBytes = size_t{1} << 20;

// Returns how much of the start of a document can be counted before the rest is known. It ends before a space
// that follows a word, or before a line that is not indented, or failing those before the last character.
size_t countable_size(std::string_view text) {
  const auto is_blank = [](char byte) { return static_cast<uint8_t>(byte) <= ' '; };
  for (size_t at = text.size(); at-- > 1;) {
    if (text[at] == ' ' ? !is_blank(text[at - 1]) : text[at - 1] == '\n' && !is_blank(text[at])) return at;
  }
  size_t at = text.size() - std::min<size_t>(text.size(), 1);
  while (at > 0 && is_continuation(text[at]) && text.size() - at < 4) --at;
  return at;
}

std::vector<AddedToken> as_tokens(std::span<const std::string> texts) {
  std::vector<AddedToken> tokens;
  for (const std::string& text : texts) tokens.push_back({.text = text});
  return tokens;
}

}  // namespace

WordCounts::Slot& WordCounts::slot_of(std::string_view word) {
  for (size_t index = hash_word(word);; ++index) {
    Slot& slot = slots_[index & (slots_.size() - 1)];
    if (slot.count == 0 || word_of(slot) == word) return slot;
  }
}

void WordCounts::add(std::string_view word, int64_t count) {
  Slot& slot = slot_of(word);
  if (slot.count > 0) {
    slot.count += count;
    return;
  }
  slot = {static_cast<uint32_t>(bytes_.size()), static_cast<uint32_t>(word.size()), count};
  bytes_ += word;
  if (2 * ++size_ <= slots_.size()) return;
  for (const Slot& old : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
    if (old.count > 0) slot_of(word_of(old)) = old;
  }
}

WordCounter::WordCounter(std::string_view words, std::span<const std::string> skipped, int threads)
    : words_(words), skipped_(as_tokens(skipped)), threads_(threads), shards_(kShards) {}

std::optional<WordCounter::BadByte> WordCounter::add(std::string_view bytes, bool ends_document) {
  held_ += bytes;
  const std::string_view text =
      std::string_view(held_).substr(0, ends_document ? held_.size() : countable_size(held_));
  if (const size_t bad = find_invalid_utf8(text); bad != std::string_view::npos)
    return BadByte{line_ + std::ranges::count(text.substr(0, bad), '\n'), static_cast<uint8_t>(text[bad])};
  line_ = ends_document ? 1 : line_ + std::ranges::count(text, '\n');
  if (text.empty()) return std::nullopt;
  batch_.text += text;
  batch_.ends.push_back(batch_.text.size());
  held_.erase(0, text.size());
  if (batch_.text.size() >= kBatchBytes) submit();
  return std::nullopt;
}

void WordCounter::submit() {
  for (; pending_.size() >= threads_; pending_.pop_front()) pending_.front().get();
  pending_.push_back(std::async(std::launch::async, &WordCounter::count, this, std::exchange(batch_, {})));
}

// A batch is counted in a table of its own, so that the shared ones are locked once for each batch.
void WordCounter::count(const Batch& batch) {
  WordCounts counts;
  Pattern::Scratch scratch;
  const auto count_words = [&](std::string_view text) {
    for (size_t from = 0; from < text.size();) {
      const auto match = words_.find(text, from, scratch);
      ensure(match && match->first == from && match->second > from, "the pattern of words leaves text out");
      for (; from < match->second; from = std::min(from + kMaxWordBytes, match->second))
        counts.add(text.substr(from, std::min(kMaxWordBytes, match->second - from)), 1);
    }
  };
  size_t start = 0;
  for (const size_t end : batch.ends) {
    const std::string_view text = std::string_view(batch.text).substr(0, end);
    while (start < end) {
      const auto skip = skipped_.find(text, start);
      count_words(text.substr(start, (skip ? skip->start : end) - start));
      start = skip ? skip->end : end;
    }
  }
  merge(counts);
}

void WordCounter::merge(const WordCounts& counts) {
  // A table's slot follows from the low bits of the hash, so the shard follows from the high ones.
  std::array<std::vector<std::pair<std::string_view, int64_t>>, kShards> by_shard;
  counts.for_each([&](std::string_view word, int64_t count) {
    by_shard.at((hash_word(word) >> 48) % kShards).emplace_back(word, count);
  });
  for (size_t index = 0; index < kShards; ++index) {
    const std::scoped_lock lock(locks_.at(index));
    WordCounts& shard = shards_[index];
    const size_t bytes_before = shard.bytes();
    for (const auto& [word, count] : by_shard.at(index)) shard.add(word, count);
    total_bytes_ += shard.bytes() - bytes_before;
    if (total_bytes_ > kMaxTotalBytes) {
      throw InputError(
          fmt::format("the different words of the files take over {}, which is the limit; train "
                      "the tokenizer on a part of them",
                      byte_size(kMaxTotalBytes)));
    }
  }
}

std::vector<WordCounts> WordCounter::finish() {
  submit();
  for (; !pending_.empty(); pending_.pop_front()) pending_.front().get();
  return std::move(shards_);
}

}  // namespace trainer
