// Owners of file descriptors and mappings, whose errors name the path and the cause.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

namespace trainer {

// The text of the current errno.
std::string system_error_text();

class FileDescriptor {
 public:
  explicit FileDescriptor(int descriptor = -1) : descriptor_(descriptor) {}
  FileDescriptor(FileDescriptor&& other) noexcept : descriptor_(other.release()) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~FileDescriptor();

  int get() const { return descriptor_; }
  bool valid() const { return descriptor_ >= 0; }
  int release() { return std::exchange(descriptor_, -1); }

 private:
  int descriptor_;
};

// A whole file, mapped read-only. Failing to open it is an InputError.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }

 private:
  std::string_view bytes_;
};

class OutputFile {
 public:
  enum class Mode : uint8_t { kReplace, kAppend };

  explicit OutputFile(std::filesystem::path path, Mode mode = Mode::kReplace);
  void write(std::string_view bytes) { drain(bytes); }
  // Removes what it has written from `bytes`, so that a second call goes on where a failed one stopped.
  void drain(std::string_view& bytes);
  // Makes the contents durable and closes the file.
  void commit();

 private:
  [[noreturn]] void fail(std::string_view action) const;

  std::filesystem::path path_;
  FileDescriptor descriptor_;
};

// Reads to the end of the file, so pipes work too. A failure is an InputError.
std::string read_file(const std::filesystem::path& path);

// Runs `action` up to four times, with a warning and a growing pause after each failure but the last, which
// is thrown. After a failed sync, what was written may be gone, so the action must write it again.
void with_retries(const std::function<void()>& action);

// Makes the names in a folder durable.
void sync_folder(const std::filesystem::path& folder);

// Renames, and makes the new name durable.
void rename_durably(const std::filesystem::path& from, const std::filesystem::path& to);

// Renames a file or folder to the first free name of NAME.old-1, NAME.old-2, ..., and returns that.
std::filesystem::path move_aside(const std::filesystem::path& path);

// Leaves either the old contents or the new, whenever the process dies.
void replace_file(const std::filesystem::path& path, std::string_view contents);

}  // namespace trainer
