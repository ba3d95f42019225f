// Cuts a text or JSONL file into chunks that threads can encode on their own.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/arithmetic.h"
#include "trainer/data/byte_stream.h"
#include "trainer/data/input_file.h"
#include "trainer/data/records.h"

namespace trainer {

inline constexpr size_t kMaxLineBytes = 64 * kMebibyte;

struct Chunk {
  const InputFile* file = nullptr;
  // The text is whole lines of JSONL, or a part of a text file that may be encoded alone.
  std::string text;
  bool is_first = false;
  bool is_last = false;
  bool too_long = false;     // The chunk replaces a line, or a text without a break, that is past the limit.
  int64_t stored_bytes = 0;  // This many bytes of the file were read for the chunk.
};

class ChunkReader {
 public:
  // The encoder finds where a text may be cut.
  ChunkReader(const InputFile& file, Encoder& encoder) : file_(file), encoder_(encoder), stream_(file.path) {}

  // Returns nothing after the last chunk. An empty file has one chunk.
  std::optional<Chunk> next();

 private:
  void drop_rest_of_line();

  const InputFile& file_;
  Encoder& encoder_;
  ByteStream stream_;
  std::string rest_;
  int64_t reported_bytes_ = 0;
  bool started_ = false;
  bool ended_ = false;
  bool in_long_line_ = false;
};

struct EncodedChunk {
  struct Entry {
    int64_t line = 0;  // Lines are counted from 0 within the chunk.
    size_t end = 0;    // The entry's ids end at this index of `tokens`.
    RecordKind kind = RecordKind::kText;
    std::string problem;  // This is empty unless the entry is bad.
    bool may_skip = false;
  };

  Chunk chunk;  // Its text has been dropped.
  ScoredIds tokens;
  std::vector<Entry> entries;
  int64_t lines = 0;
};

EncodedChunk encode_chunk(Chunk chunk, const RecordOptions& options, Encoder& encoder);

}  // namespace trainer
