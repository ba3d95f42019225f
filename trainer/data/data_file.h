// Reads a file that a run depends on, and never gives other bytes than it held when it was opened.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/arithmetic.h"
#include "core/immovable.h"

namespace trainer {

// Files up to this size are cheap enough to read whole, at the start and again when their times change.
inline constexpr int64_t kSmallFileBytes = 64 * kMebibyte;

// Holds what stat() says about a file. Every write changes the stamp.
struct FileStamp {
  int64_t size = 0;
  std::array<int64_t, 2> modified{};     // Times are seconds and nanoseconds.
  std::array<int64_t, 2> changed{};      // A change of permissions, owner or links moves this time too.
  std::array<uint64_t, 4> attributes{};  // These are the permissions, owner, group and link count.

  bool operator==(const FileStamp&) const = default;
};

// Returns the digest that a DataFile with these contents has.
uint64_t digest_of_contents(std::string_view bytes);

// Files are read and not mapped, since a mapped file that shrinks kills the process, and a process may have
// only some 65,000 mappings. All files share a few descriptors, so any number can be in use. Any thread may
// call it. A file that has changed or vanished is an InputError, which names it.
class DataFile : public Immovable {
 public:
  // The kind decides which way out an error suggests.
  enum class Kind : uint8_t { kInput, kCached };

  explicit DataFile(std::string path, Kind kind = Kind::kInput);
  ~DataFile() override;

  const std::string& path() const { return path_; }
  int64_t size() const { return first_stamp_.size; }
  const FileStamp& first_stamp() const { return first_stamp_; }

  std::string read(int64_t offset, int64_t count) const;
  // Reads through a cache of recent blocks, which suits tables that are searched or read in small steps.
  void read_buffered(int64_t offset, std::span<char> out) const;
  template <typename T>
  T value_at_byte(int64_t offset) const {
    T value{};
    read_buffered(offset, {reinterpret_cast<char*>(&value), sizeof value});
    return value;
  }

  // Reads the whole file, unless the digest is known. A small file whose digest is known may be touched, or
  // be replaced by a copy, without counting as changed.
  uint64_t digest() const;
  void set_digest(uint64_t digest) const;

  // Looks for a change without reading.
  void check() const;
  // Returns whether the file's stamp is still the one that it had when it was opened.
  bool is_untouched() const;

 private:
  void read_checked(int64_t offset, std::span<char> out) const;
  void accept_new_stamp() const;
  [[noreturn]] void fail(const std::string& event) const;

  std::string path_;
  Kind kind_;
  uint64_t id_;  // The id marks this file's descriptor and blocks in the shared cache.
  FileStamp first_stamp_;
  mutable FileStamp stamp_;
  mutable std::optional<uint64_t> digest_;
};

using DataFiles = std::vector<std::shared_ptr<const DataFile>>;

// Checks files in turn, so that a change is noticed even in one that is seldom read, or never again.
class FileWatch {
 public:
  void add(const DataFiles& files) { files_.insert(files_.end(), files.begin(), files.end()); }
  // Checks the next few files, so the work does not grow with their number.
  void check_some() const;

 private:
  DataFiles files_;
  mutable std::atomic<size_t> next_ = 0;
};

}  // namespace trainer
