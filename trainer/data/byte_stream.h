// Reads a file or a pipe from start to end, unpacking gzip and zstd on the way.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "core/file.h"

namespace trainer {

// Whether a file that starts so is gzip or zstd.
bool is_compressed(std::string_view start);

class ByteStream {
 public:
  class Unpacker;

  explicit ByteStream(std::string path);
  ~ByteStream();

  // Appends `count` bytes, or what is left; false if that was less. Damage is an InputError.
  bool append_to(std::string& out, size_t count);
  // Bytes read of the file as it is stored.
  int64_t position() const { return position_; }

 private:
  bool refill();

  std::string path_;
  FileDescriptor file_;
  std::string block_;
  std::string_view unread_;  // Of the block.
  int64_t position_ = 0;
  std::unique_ptr<Unpacker> unpacker_;
};

}  // namespace trainer
