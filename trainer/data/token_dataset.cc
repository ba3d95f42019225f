#include "trainer/data/token_dataset.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/kernels.h"
#include "trainer/data/text_batch.h"

namespace trainer {

SplitStreams split_streams(const TokenFiles& files, double tail_fraction) {
  SplitStreams split;
  for (const auto& file : files) {
    // In binary, 0.07 * 20,000 is a hair over 1,400.
    const double share = tail_fraction * static_cast<double>(file->size());
    const auto tail = static_cast<int64_t>(std::ceil(share * (1 - 0x1p-50)));
    split.heads.push_back({file, 0, file->size() - tail});
    split.tails.push_back({file, file->size() - tail, tail});
  }
  return split;
}

TokenDataset::TokenDataset(std::vector<TokenStream> streams, int64_t length, int64_t vocab_size,
                           std::optional<uint64_t> shuffle_seed)
    : streams_(std::move(streams)),
      first_samples_{0},
      length_(length),
      vocab_size_(vocab_size),
      shuffle_seed_(shuffle_seed) {
  for (const TokenStream& stream : streams_) {
    first_samples_.push_back(first_samples_.back() + std::max<int64_t>(stream.count - 1, 0) / length_);
  }
}

int64_t TokenDataset::payload_bytes(int64_t micro_batch_size) const {
  return layout_bytes<TextBatch>(micro_batch_size, length_);
}

void TokenDataset::pack(std::span<const int64_t> samples, int64_t micro_batch_size,
                        const Tensor& payload) const {
  const auto batch = lay_out<TextBatch>(payload, micro_batch_size, length_);
  int32_t* tokens = batch.tokens.as<int32_t>();
  int32_t* targets = batch.targets.as<int32_t>();
  const auto length = static_cast<size_t>(length_);
  for (const int64_t sample : samples) {
    const auto index = std::ranges::upper_bound(first_samples_, sample) - first_samples_.begin() - 1;
    const TokenStream& stream = streams_.at(index);
    const int64_t offset = stream.first + (sample - first_samples_[index]) * length_;
    stream.file->read(offset, {tokens, length}, vocab_size_);
    stream.file->read(offset + 1, {targets, length}, vocab_size_);
    tokens += length;
    targets += length;
  }
  const int64_t filler = (micro_batch_size - std::ssize(samples)) * length_;
  std::fill_n(tokens, filler, 0);
  std::fill_n(targets, filler, kUnscored);
  std::ranges::fill_n(batch.document_starts.as<int32_t>(), batch.document_starts.size(), 0);
  batch.sort_rows();
}

int64_t TokenDataset::tokens() const {
  int64_t total = 0;
  for (const TokenStream& stream : streams_) total += stream.count;
  return total;
}

void TokenDataset::check_ids(int64_t limit) const {
  std::vector<int32_t> block(65536);
  for (const TokenStream& stream : streams_) {
    const int64_t count = std::min(stream.count, limit);
    for (int64_t done = 0; done < count; done += std::ssize(block)) {
      const auto size = static_cast<size_t>(std::min(std::ssize(block), count - done));
      stream.file->read(stream.first + done, {block.data(), size}, vocab_size_);
    }
    limit -= count;
  }
}

}  // namespace trainer
