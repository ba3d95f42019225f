// Gathers small writes to a file into large ones.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "core/file.h"

namespace trainer {

class BufferedOutput {
 public:
  explicit BufferedOutput(const std::filesystem::path& path) : file_(path) {}

  void write(std::string_view bytes) {
    buffer_ += bytes;
    if (buffer_.size() >= kBufferBytes) flush();
  }
  void flush() {
    file_.write(buffer_);
    buffer_.clear();
  }
  // Makes the contents durable and closes the file.
  void commit() {
    flush();
    file_.commit();
  }

 private:
  static constexpr size_t kBufferBytes = 1 << 18;

  OutputFile file_;
  std::string buffer_;
};

}  // namespace trainer
