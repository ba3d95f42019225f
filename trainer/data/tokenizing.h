// Tokenizes text and JSONL files on many threads, in bounded memory, and hands the ids on in order.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "trainer/data/input_file.h"
#include "trainer/data/records.h"

namespace trainer {

// Shows people a line on work that takes a while. An empty one only shows that the work goes on, and may be
// answered by an error that ends it.
using Tell = std::function<void(const std::string&)>;

// A record, or a part of a text file.
struct Passage {
  const InputFile& file;
  int64_t line = 0;  // From 1.
  RecordKind kind = RecordKind::kText;
  std::span<const int32_t> ids;
  std::span<const uint8_t> scored;  // Of a supervised record.
  bool ends_document = true;
};

class Tokenizing {
 public:
  Tokenizing(Tokenizer tokenizer, RecordOptions options, int threads, Tell tell);
  ~Tokenizing();

  const Tokenizer& tokenizer() const { return tokenizer_; }
  const RecordOptions& options() const { return options_; }
  const Tell& tell() const { return tell_; }
  // For a StagingFolder: tells the line once.
  std::function<void()> waiting(std::string line) const {
    return [this, line = std::move(line)]() mutable { tell_(std::exchange(line, {})); };
  }

  // Returns how many bad records it skipped. A file's records must all be of the kind of its first.
  int64_t run(std::span<const InputFile> files, const std::function<void(const Passage&)>& take);

 private:
  class EncoderPool;

  Tokenizer tokenizer_;
  RecordOptions options_;
  int threads_;
  Tell tell_;
  std::unique_ptr<EncoderPool> encoders_;  // Their caches last from file to file.
  std::unique_ptr<Encoder> cutter_;
  int64_t skipped_ = 0;  // Bad records in all files so far.
};

}  // namespace trainer
