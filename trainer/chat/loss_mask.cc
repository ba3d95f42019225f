#include "trainer/chat/loss_mask.h"

#include <algorithm>
#include <optional>
#include <span>

#include "trainer/tokenizer/encoder.h"
#include "trainer/tokenizer/pipeline.h"

namespace trainer {
namespace {

// The tokens before an offset are found by encoding the text up to it. So that this takes linear time, the
// encoding starts at the latest place where a cut changes no id.
class TokenCounter {
 public:
  struct Count {
    size_t before = 0;       // So many tokens lie wholly before the offset.
    bool is_within = false;  // This is set if the offset is inside the next token.
  };

  TokenCounter(std::string_view text, const Ids& ids, Encoder& encoder)
      : text_(text),
        ids_(ids),
        encoder_(encoder),
        added_(encoder.tokenizer().pipeline().raw_added),
        next_added_(added_.find(text, 0)) {}

  // The offsets must not decrease.
  Count count_to(size_t offset, SpanEdges edges) {
    skip_to_added_token(offset);
    if (offset - cut_ > kLongStretch) skip_to_word(offset);
    encode_to(offset);
    const size_t same = std::ranges::mismatch(part_, std::span(ids_).subspan(cut_ids_)).in1 - part_.begin();
    if (same == part_.size() || edges != SpanEdges::kExact) return {cut_ids_ + same, same < part_.size()};
    // Past the first difference, the two encodings are compared by the bytes that their tokens stand for.
    const std::vector<std::string>& texts = encoder_.tokenizer().pipeline().texts;
    size_t left = 0;
    for (const int32_t id : std::span(part_).subspan(same)) left += texts[id].size();
    size_t before = cut_ids_ + same;
    for (; before < ids_.size() && left > 0 && texts[ids_[before]].size() <= left; ++before)
      left -= texts[ids_[before]].size();
    return {before, left > 0};
  }

 private:
  static constexpr size_t kLongStretch = 2048;

  void encode_to(size_t offset) {
    part_.clear();
    encoder_.append(text_.substr(cut_, offset - cut_), part_, /*continues=*/cut_ > 0);
  }

  // The encoder first splits a text at its added tokens, so they come in the same order in the text and the
  // ids.
  void skip_to_added_token(size_t offset) {
    for (; next_added_ && next_added_->end <= offset; next_added_ = added_.find(text_, next_added_->end)) {
      const auto id =
          std::find(ids_.begin() + static_cast<ptrdiff_t>(added_ids_), ids_.end(), next_added_->id);
      if (id == ids_.end()) continue;
      added_ids_ = id - ids_.begin() + 1;
      if (next_added_->start < cut_) continue;
      cut_ = next_added_->start;
      cut_ids_ = added_ids_ - 1;
    }
  }

  void skip_to_word(size_t offset) {
    const size_t size = encoder_.find_cut(text_.substr(cut_, offset - cut_));
    encode_to(cut_ + size);
    cut_ += size;
    cut_ids_ = std::min(cut_ids_ + part_.size(), ids_.size());
  }

  std::string_view text_;
  const Ids& ids_;
  Encoder& encoder_;
  const AddedTokenFinder& added_;
  std::optional<AddedTokenFinder::Match> next_added_;
  size_t added_ids_ = 0;  // The added tokens that have been passed are among so many ids.
  size_t cut_ = 0;        // The first `cut_` bytes of the text give the first `cut_ids_` ids.
  size_t cut_ids_ = 0;
  Ids part_;
};

}  // namespace

std::vector<uint8_t> loss_mask(std::string_view text, const Ids& ids, std::vector<ByteSpan> spans,
                               SpanEdges edges, Encoder& encoder) {
  std::ranges::sort(spans, {}, &ByteSpan::start);
  std::vector<uint8_t> mask(ids.size());
  TokenCounter counter(text, ids, encoder);
  size_t done = 0;
  for (const ByteSpan& span : spans) {
    if (span.end <= std::max(span.start, done)) continue;
    const size_t first = counter.count_to(std::max(span.start, done), edges).before;
    const auto [before, is_within] = counter.count_to(span.end, edges);
    for (size_t i = first; i < std::min(before + (is_within ? 1 : 0), ids.size()); ++i) mask[i] = 1;
    done = span.end;
  }
  return mask;
}

}  // namespace trainer
