// Writes a Megatron pair in bounded memory.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "trainer/data/buffered_output.h"

namespace trainer {

class MegatronWriter {
 public:
  // Makes tokens.bin and tokens.idx in a folder of its own.
  MegatronWriter(std::filesystem::path folder, int64_t vocab_size);

  // Adds to the current document.
  void append(std::span<const int32_t> ids);
  void end_document();
  void commit();

  // Returns the contents of the .bin and the .idx of a pair that would hold only this document.
  std::pair<std::string, std::string> files_for(std::span<const int32_t> document) const;

  int64_t tokens() const { return tokens_; }
  int64_t documents() const { return sequences_ - std::ssize(continuations_); }

 private:
  void end_sequence();

  std::filesystem::path folder_;
  bool narrow_;
  BufferedOutput bin_;
  // The lengths go to a file, since the index needs them twice, after their count.
  BufferedOutput lengths_;
  std::vector<uint16_t> narrow_ids_;
  int64_t tokens_ = 0;
  int64_t sequences_ = 0;
  int32_t length_ = 0;
  std::vector<int64_t> continuations_;  // A length has 31 bits, so a longer document takes more sequences.
};

}  // namespace trainer
