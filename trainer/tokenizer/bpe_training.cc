#include "trainer/tokenizer/bpe_training.h"

#include <algorithm>
#include <optional>
#include <queue>
#include <unordered_map>
#include <utility>

namespace trainer {
namespace {

// Keeps every different word once, with a list of the places of each pair of tokens. A merge visits only its
// own places, so all merges together take time in proportion to the words' total length.
class MergeLearner {
 public:
  explicit MergeLearner(std::vector<WordCounts> tables) : lengths_(256, 1) {
    size_t size = 1;
    for (const WordCounts& table : tables) size += table.bytes() + table.size();
    cells_.reserve(size);
    cells_.push_back({kBoundary, 0});
    std::vector<Occurrences> byte_pairs(size_t{256} * 256);
    for (WordCounts& table : tables) {
      std::exchange(table, {}).for_each([&](std::string_view word, int64_t count) {
        for (const char character : word) {
          const auto byte = static_cast<uint8_t>(character);
          if (const int64_t before = cells_.back().token; before != kBoundary)
            byte_pairs[before * 256 + byte].add(cells_.size() - 1, count);
          cells_.push_back({byte, count});
        }
        cells_.push_back({kBoundary, 0});
      });
    }
    for (int32_t index = 0; index < std::ssize(byte_pairs); ++index)
      keep({index / 256, index % 256}, std::move(byte_pairs[index]));
  }

  // Merges the best pair and returns it, or returns nothing if no pair is left.
  std::optional<TokenPair> merge_next() {
    while (!queue_.empty()) {
      const Candidate best = queue_.top();
      queue_.pop();
      const auto found = pairs_.find(key_of(best.pair));
      if (found == pairs_.end()) continue;
      // A pair's count only falls once it is queued, so an outdated entry can be corrected when it comes up.
      if (found->second.count < best.count) {
        queue_.push({found->second.count, best.pair});
        continue;
      }
      merge(best.pair, pairs_.extract(found).mapped().places);
      return best.pair;
    }
    return std::nullopt;
  }

 private:
  static constexpr int32_t kBoundary = (1 << 23) - 1;  // It stands between words, and is no token's id.

  // There is a cell for each byte. A token's first cell holds its id. Its other cells are negative, and the
  // last of those holds the complement of the id, so that the token can be found from either end.
  struct Cell {
    int64_t token : 24;
    int64_t count : 40;  // The word occurs this often.
  };

  struct Occurrences {
    void add(size_t place, int64_t times) {
      places.push_back(static_cast<uint32_t>(place));
      count += times;
    }

    int64_t count = 0;
    // Within a word the places ascend. Those where the pair has since been broken up are not removed.
    std::vector<uint32_t> places;
  };

  struct Candidate {
    bool operator<(const Candidate& other) const {
      return count != other.count ? count < other.count : pair > other.pair;
    }

    int64_t count = 0;
    TokenPair pair;
  };

  // Collects what one merge does to the pairs on one side of it, by the id of the neighbouring token. Each
  // such pair is then looked up once, instead of once for each place.
  struct Neighbours {
    Occurrences& of(int32_t token) {
      if (by_token[token].places.empty()) seen.push_back(token);
      return by_token[token];
    }

    std::vector<Occurrences> by_token = std::vector<Occurrences>(256);
    std::vector<int32_t> seen;
  };

  static uint64_t key_of(TokenPair pair) {
    return static_cast<uint64_t>(pair.first) << 32 | static_cast<uint32_t>(pair.second);
  }

  void keep(TokenPair pair, Occurrences occurrences) {
    if (occurrences.count == 0) return;
    queue_.push({occurrences.count, pair});
    pairs_.emplace(key_of(pair), std::move(occurrences));
  }

  void lower(TokenPair pair, int64_t count) {
    const auto found = pairs_.find(key_of(pair));
    if (found == pairs_.end()) return;
    found->second.count -= count;
    if (found->second.count == 0) pairs_.erase(found);
  }

  void merge(TokenPair pair, const std::vector<uint32_t>& places) {
    const auto [left, right] = pair;
    const auto merged = static_cast<int32_t>(lengths_.size());
    const uint32_t length = lengths_[left] + lengths_[right];
    lengths_.push_back(length);
    before_.by_token.emplace_back();
    after_.by_token.emplace_back();

    std::vector<uint32_t> starts;
    for (const uint32_t place : places) {
      if (cells_[place].token != left || cells_[place + lengths_[left]].token != right) continue;
      cells_[place + lengths_[left]].token = -1;
      cells_[place + length - 1].token = ~merged;
      cells_[place].token = merged;
      starts.push_back(place);
    }
    for (const uint32_t place : starts) {
      const int64_t count = cells_[place].count;
      const auto last = static_cast<int32_t>(cells_[place - 1].token);
      // Two merged tokens in a row are counted once, from the first of them.
      if (const int32_t previous = last < 0 ? ~last : last; previous != kBoundary && previous != merged)
        before_.of(previous).add(place - lengths_[previous], count);
      if (const auto next = static_cast<int32_t>(cells_[place + length].token); next != kBoundary)
        after_.of(next).add(place, count);
    }
    for (const int32_t previous : std::exchange(before_.seen, {})) {
      lower({previous, left}, before_.by_token[previous].count);
      keep({previous, merged}, std::exchange(before_.by_token[previous], {}));
    }
    for (const int32_t next : std::exchange(after_.seen, {})) {
      lower({right, next == merged ? left : next}, after_.by_token[next].count);
      keep({merged, next}, std::exchange(after_.by_token[next], {}));
    }
  }

  std::vector<Cell> cells_;
  std::vector<uint32_t> lengths_;  // This holds the bytes of each token.
  std::unordered_map<uint64_t, Occurrences> pairs_;
  std::priority_queue<Candidate> queue_;
  Neighbours before_;
  Neighbours after_;
};

}  // namespace

std::vector<TokenPair> learn_merges(std::vector<WordCounts> words, int64_t count,
                                    const std::function<void(int64_t)>& on_progress) {
  constexpr size_t kMergesPerReport = 256;
  MergeLearner learner(std::move(words));
  std::vector<TokenPair> merges;
  while (std::ssize(merges) < count) {
    const std::optional<TokenPair> pair = learner.merge_next();
    if (!pair) break;
    merges.push_back(*pair);
    if (merges.size() % kMergesPerReport == 0) on_progress(std::ssize(merges));
  }
  return merges;
}

}  // namespace trainer
