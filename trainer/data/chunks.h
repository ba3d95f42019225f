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
  std::string text;  // Whole lines of JSONL, or a part of a text that may be encoded alone.
  bool is_first = false;
  bool is_last = false;
  bool too_long = false;     // It stands for a line, or a text without a break, that is past the limit.
  int64_t stored_bytes = 0;  // Of the file, read for this chunk.
};

class ChunkReader {
 public:
  // The encoder finds where a text may be cut.
  ChunkReader(const InputFile& file, Encoder& encoder) : file_(file), encoder_(encoder), stream_(file.path) {}

  // Nothing after the last. An empty file has one.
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
    int64_t line = 0;  // From 0, in the chunk.
    size_t end = 0;    // Of its ids.
    RecordKind kind = RecordKind::kText;
    std::string problem;  // If it is bad.
    bool may_skip = false;
  };

  Chunk chunk;  // Without its text.
  ScoredIds tokens;
  std::vector<Entry> entries;
  int64_t lines = 0;
};

EncodedChunk encode_chunk(Chunk chunk, const RecordOptions& options, Encoder& encoder);

}  // namespace trainer
