// Writes trace.json in the format of Chrome's and Perfetto's viewers, with a process for each rank and a row
// for each stream.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "core/file.h"
#include "core/profile/profiler.h"

namespace trainer {

// Spells one rank's spans as events, each on a line that ends in a comma.
class TraceEncoder {
 public:
  TraceEncoder(int rank, const std::string& location, Profiler::Clock::time_point zero);

  std::string encode(const std::vector<TimedSpan>& spans);

 private:
  size_t row_number(std::string_view row);

  int rank_;
  Profiler::Clock::time_point zero_;
  std::vector<std::string_view> rows_;
  std::string lines_;
};

// The file is complete JSON after every `append`, so a crash keeps what was traced.
class TraceFile {
 public:
  // An earlier trace is moved aside.
  explicit TraceFile(std::filesystem::path path);

  void append(const std::string& lines);
  // Throws if the file system reports only now that a write failed.
  void close();

 private:
  bool write_at_end(std::string_view text) const;

  std::filesystem::path path_;
  FileDescriptor descriptor_;
  int64_t size_ = 0;  // The size leaves out the closing lines.
};

}  // namespace trainer
