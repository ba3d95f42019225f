// Cuts streams of tokens into samples: sample i of a stream is its tokens i * T to i * T + T inclusive.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "trainer/data/dataset.h"
#include "trainer/data/sample_order.h"
#include "trainer/data/token_file.h"

namespace trainer {

struct TokenStream {
  std::shared_ptr<const TokenFile> file;
  int64_t first = 0;
  int64_t count = 0;
};

struct SplitStreams {
  std::vector<TokenStream> heads;
  std::vector<TokenStream> tails;
};

// The tail of a file of n tokens is its last ceil(tail_fraction * n).
SplitStreams split_streams(const TokenFiles& files, double tail_fraction);

class TokenDataset final : public Dataset {
 public:
  TokenDataset(std::vector<TokenStream> streams, int64_t length, int64_t vocab_size,
               std::optional<uint64_t> shuffle_seed = {});

  int64_t size() const override { return first_samples_.back(); }
  int64_t sample_at(int64_t position) const override {
    return SampleOrder{size(), shuffle_seed_.has_value(), shuffle_seed_.value_or(0)}.sample_at(position);
  }
  int64_t scored_targets(int64_t /*sample*/) const override { return length_; }
  int64_t payload_bytes(int64_t micro_batch_size) const override;
  void pack(std::span<const int64_t> samples, int64_t micro_batch_size, const Tensor& payload) const override;

  int64_t tokens() const;
  // Checks the ids among the first `limit` tokens now; `pack` checks every id that it reads anyway.
  void check_ids(int64_t limit) const;

 private:
  std::vector<TokenStream> streams_;
  std::vector<int64_t> first_samples_;  // Of each stream, and then the total.
  int64_t length_;
  int64_t vocab_size_;
  std::optional<uint64_t> shuffle_seed_;
};

}  // namespace trainer
