// Reads the .idx of a Megatron pair, which gives the type of the ids in the .bin and where the documents
// start.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "trainer/data/data_file.h"

namespace trainer {

inline constexpr std::string_view kMegatronMagic("MMIDIDX\0\0", 9);

struct IdType {
  int64_t width = 1;
  bool is_signed = false;
};

class MegatronIndex {
 public:
  // Checks the index against the size of its .bin. So that start-up does not grow with the corpus, the middle
  // of a very long index is checked only as it is read.
  MegatronIndex(std::shared_ptr<const DataFile> file, int64_t bin_bytes);

  const std::shared_ptr<const DataFile>& file() const { return file_; }
  IdType type() const { return type_; }
  int64_t documents() const { return documents_; }
  // Returns a document's offset in tokens. Passing `documents()` gives the end of the last document.
  int64_t document_start(int64_t document) const;
  // Returns the first document that starts past the token at `offset`, or `documents()`.
  int64_t document_after(int64_t offset) const;

 private:
  [[noreturn]] void refuse(const std::string& cause) const;
  // The `stored_` methods return entries of the index's three tables, unchecked.
  int64_t stored_length(int64_t sequence) const;
  int64_t stored_offset(int64_t sequence) const;
  int64_t stored_boundary(int64_t document) const;
  int64_t sequence_start(int64_t sequence) const;
  int64_t first_sequence(int64_t document) const;

  std::shared_ptr<const DataFile> file_;
  int64_t bin_bytes_;
  IdType type_;
  int64_t sequences_ = 0;
  int64_t documents_ = 0;
};

}  // namespace trainer
