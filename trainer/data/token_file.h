// One memory-mapped stream of ids: a Megatron pair, an llm.c shard, bare 16- or 32-bit ids, or text as bytes.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/file.h"
#include "trainer/data/megatron_index.h"
#include "trainer/data/source.h"

namespace trainer {

bool has_llmc_header(std::string_view start);
// The .idx that belongs to a .bin, if there is one.
std::optional<std::string> index_beside(const std::string& path);

class TokenFile {
 public:
  // What a delimiting id does to a document, in a file with no index.
  enum class Delimiter : uint8_t { kUnused, kStarts, kEnds };

  TokenFile(std::string path, TokenFormat format);
  // For a file in the cache: it goes by the name of its text, and its digest is known.
  void stand_for(std::string name, std::string digest);

  const std::string& name() const { return name_; }
  int64_t size() const { return std::ssize(tokens_) / type_.width; }
  Fingerprint fingerprint() const;
  const std::optional<MegatronIndex>& index() const { return index_; }
  Delimiter delimiter() const { return delimiter_; }

  // Copies tokens from `offset` on. An id of `vocab_size` or more is an InputError.
  void read(int64_t offset, std::span<int32_t> tokens, int64_t vocab_size) const;
  void check_ids(int64_t offset, int64_t count, int64_t vocab_size) const;

 private:
  bool read_index(TokenFormat format);
  bool read_llmc_header(TokenFormat format);

  std::string name_;
  MappedFile file_;
  std::string_view tokens_;
  IdType type_;
  std::optional<MegatronIndex> index_;
  Delimiter delimiter_ = Delimiter::kUnused;
  std::string digest_;
};

}  // namespace trainer
