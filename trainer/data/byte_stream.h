// Reads a file or a pipe from start to end, unpacking gzip and zstd on the way.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "core/file.h"

namespace trainer {

// Returns whether a file with these first bytes is gzip or zstd.
bool is_compressed(std::string_view start);

class ByteStream {
 public:
  class Unpacker;

  explicit ByteStream(std::string path);
  ~ByteStream();

  // Appends `count` bytes, or returns false after appending the fewer that are left. Damage is an InputError.
  bool append_to(std::string& out, size_t count);
  // Returns how many bytes of the file have been read, before decompression.
  int64_t position() const { return position_; }

 private:
  bool refill();

  std::string path_;
  FileDescriptor file_;
  std::string block_;
  std::string_view unread_;  // This is the part of `block_` that has not been unpacked yet.
  int64_t position_ = 0;
  std::unique_ptr<Unpacker> unpacker_;
};

}  // namespace trainer
