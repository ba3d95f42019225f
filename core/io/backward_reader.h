// Reads a file of lines from its end, so that memory does not grow with the file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "core/file.h"

namespace trainer {

// Failing to read is an InputError. What is appended to the file after it was opened is not read.
class BackwardReader {
 public:
  explicit BackwardReader(std::filesystem::path path);

  // Returns some whole lines, which end where those of the last call began, or "" once all have been read.
  std::string previous_lines();
  // Returns the offset in the file at which the lines of the last call begin.
  int64_t offset() const { return offset_; }

 private:
  std::string read(int64_t begin, int64_t end) const;
  [[noreturn]] void fail(const std::string& cause) const;

  std::filesystem::path path_;
  FileDescriptor file_;
  int64_t offset_ = 0;
};

// Removes the last line from `lines`, and returns it with its newline, if it has one.
std::string_view take_last_line(std::string_view& lines);

}  // namespace trainer
