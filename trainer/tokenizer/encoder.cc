#include "trainer/tokenizer/encoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/utf8.h"
#include "trainer/tokenizer/pipeline.h"
#include "trainer/tokenizer/unicode.h"

namespace trainer {
namespace {

// Appends the added tokens of `text`, and calls `encode(piece, is_first)` for what lies between them.
template <typename Encode>
void split_at_added(const AddedTokenFinder& finder, std::string_view text, Ids& ids, const Encode& encode) {
  for (size_t done = 0; done < text.size();) {
    const auto match = finder.find(text, done);
    const size_t end = match ? match->start : text.size();
    if (end > done) encode(text.substr(done, end - done), done == 0);
    if (!match) break;
    ids.push_back(match->id);
    done = match->end;
  }
}

// Returns whether two neighbouring parts of a text stay together, given which of them are matches.
bool stay_together(PreTokenizer::Matches matches, bool first, bool second) {
  using enum PreTokenizer::Matches;
  if (matches == kMergedWithPrevious) return !first && second;
  if (matches == kMergedWithNext) return first && !second;
  return matches == kContiguous && first == second;
}

// Calls `take(start, end)` for each piece that the rule's pattern cuts the text into.
template <typename Take>
void split(std::string_view text, const PreTokenizer& rule, Pattern::Scratch& scratch, const Take& take) {
  size_t start = 0;  // The piece from `start` to `done` has not been passed on yet.
  size_t done = 0;
  bool after_match = false;
  const auto add_part = [&](size_t end, bool is_match) {
    if (done > start && !stay_together(rule.matches, after_match, is_match))
      take(std::exchange(start, done), done);
    if (is_match && rule.matches == PreTokenizer::Matches::kRemoved) start = end;
    after_match = is_match;
    done = end;
  };
  for (size_t from = 0; from < text.size();) {
    const auto match = rule.pattern->find(text, from, scratch);
    if (!match || match->first == text.size()) break;
    // As in the tokenizers library, an empty match directly after another match does not count.
    if (done == 0 || match->second > done) {
      if (match->first > done) add_part(match->first, rule.inverted);
      add_part(match->second, !rule.inverted);
    }
    from = match->second > match->first ? done : done + character_size(text[done]);
  }
  if (text.size() > done) add_part(text.size(), rule.inverted);
  if (done > start) take(start, done);
}

bool is_blank(char byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }

}  // namespace

Encoder::Encoder(Tokenizer tokenizer)
    : tokenizer_(std::move(tokenizer)),
      pipeline_(tokenizer_.pipeline()),
      words_(pipeline_.bpe),
      rewritten_(pipeline_.pre_tokenizers.size()) {
  for (const auto& [text, token] : pipeline_.added) cut_context_ = std::max(cut_context_, 2 * text.size());
}

void Encoder::append(std::string_view text, Ids& ids, bool continues) {
  if (pipeline_.is_bytes) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
    ids.insert(ids.end(), bytes, bytes + text.size());
    return;
  }
  if (const size_t bad = find_invalid_utf8(text); bad != std::string_view::npos) {
    throw InputError(fmt::format("the text is not UTF-8 at {}", excerpt(text.substr(bad))));
  }
  const Place start = continues ? Place::kAfterCut : Place::kStart;
  split_at_added(pipeline_.raw_added, text, ids, [&](std::string_view piece, bool is_first) {
    normalize(piece, is_first ? start : Place::kLater, ids);
  });
}

void Encoder::begin_text(Ids& ids) const {
  ids.insert(ids.end(), pipeline_.before.begin(), pipeline_.before.end());
}

void Encoder::end_text(Ids& ids) const {
  ids.insert(ids.end(), pipeline_.after.begin(), pipeline_.after.end());
}

void Encoder::end_document(Ids& ids) const {
  end_text(ids);
  const std::optional<int32_t> end = pipeline_.end_token;
  if (end && (pipeline_.after.empty() || pipeline_.after.back() != *end)) ids.push_back(*end);
}

void Encoder::normalize(std::string_view text, Place place, Ids& ids) {
  for (size_t i = 0; i < pipeline_.normalizers.size(); ++i) {
    std::string& out = normalized_.at(i % 2);
    out.clear();
    pipeline_.normalizers[i].apply(text, place == Place::kAfterCut, out, code_points_);
    text = out;
  }
  split_at_added(pipeline_.normalized_added, text, ids, [&](std::string_view piece, bool is_first) {
    pre_tokenize(piece, 0, is_first ? place : Place::kLater, ids);
  });
}

void Encoder::pre_tokenize(std::string_view piece, size_t step, Place place, Ids& ids) {
  if (step == pipeline_.pre_tokenizers.size()) return words_.append(piece, ids);
  const PreTokenizer& rule = pipeline_.pre_tokenizers[step];
  const bool prefixed = rule.prefix == PreTokenizer::Prefix::kAlways
                            ? place != Place::kAfterCut
                            : rule.prefix == PreTokenizer::Prefix::kFirst && place == Place::kStart;
  if (prefixed || rule.space.size() > 1) {
    std::string& out = rewritten_[step];
    out.clear();
    if (prefixed && !piece.starts_with(' ') && !piece.starts_with(rule.space)) out = rule.space;
    append_replaced(piece, " ", rule.space, out);
    piece = out;
  }

  if (!rule.pattern) return pre_tokenize(piece, step + 1, place, ids);
  split(piece, rule, matches_, [&](size_t start, size_t end) {
    pre_tokenize(piece.substr(start, end - start), step + 1, start == 0 ? place : Place::kLater, ids);
  });
}

// Tries the edges of short runs of white space, past which no pattern in use looks.
size_t Encoder::find_cut(std::string_view text) {
  if (pipeline_.is_bytes) return text.size();
  constexpr int kTries = 1000;
  int tries = 0;
  for (size_t at = text.size() - std::min(text.size(), cut_context_ + 4); at > cut_context_ && tries < kTries;
       --at) {
    const bool run_starts = !is_blank(text[at - 1]) && is_blank(text[at]) &&
                            !(is_blank(text[at + 1]) && is_blank(text[at + 2]) && is_blank(text[at + 3]) &&
                              is_blank(text[at + 4]));
    const bool line_starts = text[at - 1] == '\n' && !is_blank(text[at]) &&
                             !(is_blank(text[at - 2]) && is_blank(text[at - 3]) && is_blank(text[at - 4]) &&
                               is_blank(text[at - 5]));
    if (!run_starts && !line_starts) continue;
    if (may_cut(text, at)) return at;
    ++tries;
  }
  return 0;
}

// Returns whether the text around `at` gives the same ids in one piece as in two.
bool Encoder::may_cut(std::string_view text, size_t at) {
  size_t start = at - cut_context_;
  size_t end = at + cut_context_;
  while (start < at && is_continuation(text[start])) ++start;
  while (end > at && is_continuation(text[end])) --end;
  const std::string_view window = text.substr(start, end - start);
  // Such text is refused wherever it is cut.
  if (find_invalid_utf8(window) != std::string_view::npos) return true;
  Ids whole;
  Ids halves;
  append(window, whole, true);
  append(window.substr(0, at - start), halves, true);
  append(window.substr(at - start), halves, true);
  return whole == halves;
}

}  // namespace trainer
