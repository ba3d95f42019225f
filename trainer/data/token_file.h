// One memory-mapped stream of tokens: text read as bytes, an llm.c shard, or bare 16- or 32-bit ids.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/file.h"
#include "trainer/data/source.h"

namespace trainer {

inline constexpr int64_t kByteVocabSize = 256;

class TokenFile {
 public:
  TokenFile(std::string path, TokenFormat format);

  const std::string& path() const { return path_; }
  bool is_text() const { return width_ == 1; }
  int64_t size() const { return std::ssize(tokens_) / width_; }
  Fingerprint fingerprint() const;

  // Copies tokens from `offset` on. An id of `vocab_size` or more is an InputError.
  void read(int64_t offset, std::span<int32_t> tokens, int64_t vocab_size) const;

 private:
  bool read_llmc_header(TokenFormat format);
  void check_is_plain_text() const;

  std::string path_;
  MappedFile file_;
  std::string_view tokens_;
  int64_t width_ = 1;
};

using TokenFiles = std::vector<std::shared_ptr<const TokenFile>>;

// Opens the sources in order, and the matches of each glob in bytewise order.
TokenFiles open_token_files(const std::vector<Source>& sources);

}  // namespace trainer
