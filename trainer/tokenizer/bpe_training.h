// Learns the merges of a byte-level BPE from the counts of a corpus's words.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "trainer/tokenizer/tokenizer_files.h"
#include "trainer/tokenizer/word_counts.h"

namespace trainer {

// This is Llama 3's pattern, except that marks count as letters. Without that, the words of Hindi, Tamil or
// Thai would be cut at every vowel sign. It matches every character.
inline constexpr std::string_view kTrainedWords =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// Returns up to `count` merges, and fewer if every word has become one token. Each merges the most frequent
// pair, and of equally frequent ones the pair with the lowest ids, so the order of the words does not matter.
// `on_progress` is called now and then with the number of merges so far, and may throw to end the work.
std::vector<TokenPair> learn_merges(std::vector<WordCounts> words, int64_t count,
                                    const std::function<void(int64_t)>& on_progress);

}  // namespace trainer
