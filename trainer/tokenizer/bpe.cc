#include "trainer/tokenizer/bpe.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <functional>

#include "core/utf8.h"

namespace trainer {
namespace {

uint64_t mix(uint64_t value) {
  const __uint128_t product = __uint128_t{value} * 0x9e3779b97f4a7c15;
  return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
}

// A table is at most half full, so that searches end soon.
size_t slots_for(size_t capacity) { return std::bit_ceil(2 * capacity + 1); }

}  // namespace

uint64_t hash_word(std::string_view word) {
  uint64_t hash = word.size();
  for (uint64_t eight = 0; word.size() >= sizeof eight; word.remove_prefix(sizeof eight)) {
    std::memcpy(&eight, word.data(), sizeof eight);
    hash = mix(hash ^ eight);
  }
  for (const char byte : word) hash = std::rotl(hash, 8) ^ static_cast<uint8_t>(byte);
  return mix(hash);
}

TokenTable::TokenTable(size_t capacity) : slots_(slots_for(capacity)) {}

size_t TokenTable::slot_of(std::string_view text) const {
  for (size_t index = hash_word(text);; ++index) {
    index &= slots_.size() - 1;
    const Slot& slot = slots_[index];
    if (slot.id == kNoToken || std::string_view(bytes_.data() + slot.start, slot.size) == text) return index;
  }
}

bool TokenTable::insert(std::string_view text, int32_t id) {
  Slot& slot = slots_[slot_of(text)];
  if (slot.id != kNoToken) return false;
  slot = {static_cast<uint32_t>(bytes_.size()), static_cast<uint32_t>(text.size()), id};
  bytes_ += text;
  return true;
}

MergeTable::MergeTable(size_t capacity) : slots_(slots_for(capacity)) {}

size_t MergeTable::slot_of(int32_t left, int32_t right) const {
  for (size_t index = mix(static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right));; ++index) {
    index &= slots_.size() - 1;
    const Merge& slot = slots_[index];
    if (slot.id == kNoToken || (slot.left == left && slot.right == right)) return index;
  }
}

size_t Seams::character_pair(std::string_view left, std::string_view right) {
  size_t start = left.size() - 1;
  while (start > 0 && is_continuation(left[start])) --start;
  uint64_t pair = 0;
  for (const char byte : left.substr(start)) pair = pair << 8 | static_cast<uint8_t>(byte);
  for (const char byte : right.substr(0, character_size(right[0])))
    pair = pair << 8 | static_cast<uint8_t>(byte);
  return mix(pair) % kCharacterBits;
}

void Seams::add_characters(std::string_view left, std::string_view right) {
  characters_.resize(kCharacterBits);
  characters_[character_pair(left, right)] = true;
}

bool Seams::contains(std::string_view word, size_t at) const {
  const size_t pair = byte_pair(word[at - 1], word[at]);
  if (!bytes_[pair]) return false;
  const bool is_ascii = (pair & 0x8080) == 0;
  return is_ascii || all_characters_ || characters_[character_pair(word.substr(0, at), word.substr(at))];
}

void WordEncoder::append(std::string_view word, std::vector<int32_t>& ids) {
  size_t start = 0;
  // Llama 2 and Gemma do not split a text, so it is one word. Cutting it where there is no seam gives short
  // words that can be cached.
  if (!bpe_.byte_level && !bpe_.ignore_merges) {
    for (size_t at = 1; at < word.size(); ++at) {
      if (is_continuation(word[at]) || bpe_.seams.contains(word, at)) continue;
      append_cached(word.substr(start, at - start), ids);
      start = at;
    }
  }
  if (!word.empty()) append_cached(word.substr(start), ids);
}

void WordEncoder::append_cached(std::string_view word, std::vector<int32_t>& ids) {
  if (word.size() == 1 && bpe_.byte_level) {
    const int32_t id = bpe_.byte_ids[static_cast<uint8_t>(word[0])];
    if (id != kNoToken) return ids.push_back(id);
  }
  CachedWord& cached = cache_[hash_word(word) % kCachedWords];
  if (std::string_view(cached.text.data(), cached.size) == word) {
    for (size_t i = 0; i < cached.count; ++i) ids.push_back(cached.ids[i]);
    return;
  }

  const size_t first = ids.size();
  if (const int32_t whole = bpe_.ignore_merges ? bpe_.tokens.find(word) : kNoToken; whole != kNoToken) {
    ids.push_back(whole);
  } else {
    spell(word);
    merge();
    for (int32_t at = 0; at < std::ssize(symbols_); at = symbols_[at].next) ids.push_back(symbols_[at].id);
  }
  const size_t count = ids.size() - first;
  if (word.size() > cached.text.size() || count > cached.ids.size()) return;
  cached.size = static_cast<uint8_t>(word.size());
  cached.count = static_cast<uint8_t>(count);
  std::ranges::copy(word, cached.text.begin());
  std::copy_n(ids.data() + first, count, cached.ids.begin());
}

void WordEncoder::spell(std::string_view word) {
  symbols_.clear();
  const auto add = [&](int32_t id) {
    const auto place = static_cast<int32_t>(symbols_.size());
    symbols_.push_back({id, place - 1, place + 1});
  };
  bool after_unknown = false;
  while (!word.empty()) {
    const std::string_view unit = word.substr(0, bpe_.byte_level ? 1 : character_size(word[0]));
    word.remove_prefix(unit.size());
    if (const int32_t id = bpe_.byte_level ? kNoToken : bpe_.tokens.find(unit); id != kNoToken) {
      add(id);
      continue;
    }
    for (const char byte : unit) {
      const int32_t id = bpe_.byte_ids[static_cast<uint8_t>(byte)];
      if (id != kNoToken) {
        add(id);
      } else if (bpe_.unknown != kNoToken && !(after_unknown && bpe_.fuse_unknown)) {
        add(bpe_.unknown);  // Without an unknown token the byte is dropped, and its neighbours may merge.
      }
      after_unknown = id == kNoToken;
    }
  }
}

// The merge of the lowest rank is applied first, and the leftmost among equals.
void WordEncoder::merge() {
  const auto size = static_cast<int32_t>(symbols_.size());
  const auto merge_at = [&](int32_t place) -> const MergeTable::Merge* {
    if (place < 0 || symbols_[place].id == kNoToken || symbols_[place].next == size) return nullptr;
    const MergeTable::Merge& found = bpe_.merges.find(symbols_[place].id, symbols_[symbols_[place].next].id);
    return found.id == kNoToken ? nullptr : &found;
  };
  const auto offer = [&](int32_t place) {
    if (const MergeTable::Merge* found = merge_at(place)) {
      candidates_.push_back(static_cast<uint64_t>(found->rank) << 32 | static_cast<uint32_t>(place));
      std::ranges::push_heap(candidates_, std::greater{});
    }
  };
  for (int32_t place = 0; place + 1 < size; ++place) offer(place);
  while (!candidates_.empty()) {
    std::ranges::pop_heap(candidates_, std::greater{});
    const auto rank = static_cast<int32_t>(candidates_.back() >> 32);
    const auto place = static_cast<int32_t>(candidates_.back() & 0xffffffff);
    candidates_.pop_back();
    const MergeTable::Merge* found = merge_at(place);
    if (found == nullptr || found->rank != rank) continue;  // One of the two has merged since.
    Symbol& left = symbols_[place];
    Symbol& right = symbols_[left.next];
    left.id = found->id;
    left.next = right.next;
    right.id = kNoToken;
    if (left.next < size) symbols_[left.next].previous = place;
    offer(left.previous);
    offer(place);
  }
}

}  // namespace trainer
