// Reads one stream of ids: a Megatron pair, an llm.c shard, a .npy array, bare 16- or 32-bit ids, or text as
// bytes.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "trainer/data/data_file.h"
#include "trainer/data/megatron_index.h"
#include "trainer/data/source.h"

namespace trainer {

bool has_llmc_header(std::string_view start);
// Returns the path of the .idx that belongs to a .bin, if there is one.
std::optional<std::string> index_beside(const std::string& path);

class TokenFile {
 public:
  // Says whether the delimiting id starts or ends a document, in a file with no index.
  enum class Delimiter : uint8_t { kUnused, kStarts, kEnds };

  TokenFile(std::string path, TokenFormat format);
  // Opens a Megatron pair in the cache, which goes by the name of its text and has a known digest.
  TokenFile(std::shared_ptr<const DataFile> ids, std::shared_ptr<const DataFile> index, std::string name,
            uint64_t digest);
  // Returns one document of a Megatron pair as a stream of its own.
  TokenFile document(int64_t number, std::string name, uint64_t digest) const;

  const std::string& name() const { return name_; }
  int64_t size() const { return bytes_ / type_.width; }
  Fingerprint fingerprint() const;
  DataFiles files() const;
  const std::optional<MegatronIndex>& index() const { return index_; }
  Delimiter delimiter() const { return delimiter_; }

  // Copies tokens from `offset` on. An id of `vocab_size` or more is an InputError.
  void read(int64_t offset, std::span<int32_t> tokens, int64_t vocab_size) const;
  void check_ids(int64_t offset, int64_t count, int64_t vocab_size) const;

 private:
  bool read_index(TokenFormat format);
  bool read_llmc_header(TokenFormat format);
  bool read_npy(TokenFormat format);
  uint64_t hash_tokens() const;

  std::string name_;
  std::shared_ptr<const DataFile> file_;
  int64_t start_ = 0;  // The ids start at this byte of the file.
  int64_t bytes_ = 0;
  IdType type_;
  std::optional<MegatronIndex> index_;
  Delimiter delimiter_ = Delimiter::kUnused;
  uint64_t digest_ = 0;
};

}  // namespace trainer
