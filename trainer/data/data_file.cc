#include "trainer/data/data_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <mutex>
#include <utility>

#include "core/error.h"
#include "core/file.h"
#include "core/hash.h"
#include "core/text.h"

namespace trainer {
namespace {

constexpr int64_t kBlockBytes = 4096;
constexpr size_t kKeptBlocks = 4096;
constexpr rlim_t kMostDescriptors = 256;
// Stored digests depend on this size.
constexpr int64_t kHashedBytes = kMebibyte;

// All files share this cache of descriptors and blocks. An entry evicts any other that falls on the same
// slot.
struct Slots {
  struct Open {
    uint64_t file = 0;
    FileDescriptor descriptor{-1};
  };
  struct Block {
    uint64_t file = 0;
    int64_t number = 0;
    std::string bytes;
  };

  Slots() {
    rlimit limit{};
    ensure(::getrlimit(RLIMIT_NOFILE, &limit) == 0, "the limit on open files cannot be read");
    open.resize(std::clamp<rlim_t>(limit.rlim_cur / 4, 1, kMostDescriptors));
  }

  Open& open_of(uint64_t file) { return open[file % open.size()]; }
  void close(uint64_t file) {
    if (open_of(file).file == file) open_of(file) = {0, FileDescriptor()};
  }

  std::atomic<uint64_t> last_id = 0;
  std::mutex mutex;  // Guards the slots, and each file's latest stamp and digest.
  std::vector<Open> open;
  std::vector<Block> blocks{kKeptBlocks};
};

Slots& slots() {
  static Slots shared;
  return shared;
}

FileStamp stamp_from(const struct stat& status) {
  return {status.st_size,
          {status.st_mtim.tv_sec, status.st_mtim.tv_nsec},
          {status.st_ctim.tv_sec, status.st_ctim.tv_nsec},
          {status.st_mode, status.st_uid, status.st_gid, status.st_nlink}};
}

std::optional<FileStamp> stamp_at(const std::string& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 ? std::optional(stamp_from(status)) : std::nullopt;
}

std::optional<FileStamp> stamp_of(const FileDescriptor& file) {
  struct stat status{};
  return ::fstat(file.get(), &status) == 0 ? std::optional(stamp_from(status)) : std::nullopt;
}

// A named pipe may have taken the file's place, and must not block.
FileDescriptor open_for_reading(const std::string& path) {
  return FileDescriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

// Returns why `out` could not be filled, or "".
std::string read_at(const FileDescriptor& file, int64_t offset, std::span<char> out) {
  while (!out.empty()) {
    const ssize_t count = ::pread(file.get(), out.data(), out.size(), offset);
    if (count == 0) return "it ends before its stated size";
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return system_error_text();
    offset += count;
    out = out.subspan(count);
  }
  return "";
}

// `read` gives the bytes at an offset. The last block is short, and may be empty.
template <typename Read>
uint64_t hash_blocks(int64_t size, const Read& read) {
  uint64_t hash = 0;
  for (int64_t offset = 0; offset <= size; offset += kHashedBytes)
    hash = hash_of(read(offset, std::min(kHashedBytes, size - offset)), hash);
  return hash;
}

}  // namespace

uint64_t digest_of_contents(std::string_view bytes) {
  return hash_blocks(std::ssize(bytes),
                     [&](int64_t offset, int64_t count) { return bytes.substr(offset, count); });
}

DataFile::DataFile(std::string path, Kind kind)
    : path_(std::move(path)), kind_(kind), id_(++slots().last_id) {
  FileDescriptor file = open_for_reading(path_);
  const std::optional<FileStamp> stamp = file.valid() ? stamp_of(file) : std::nullopt;
  if (!stamp) throw InputError(fmt::format("{}: cannot read: {}", path_, system_error_text()));
  if (!S_ISREG(stamp->attributes[0]))
    throw InputError(fmt::format("{}: cannot read: it is not a regular file", path_));
  first_stamp_ = stamp_ = *stamp;
  const std::scoped_lock lock(slots().mutex);
  slots().open_of(id_) = {id_, std::move(file)};
}

DataFile::~DataFile() {
  const std::scoped_lock lock(slots().mutex);
  slots().close(id_);
}

std::string DataFile::read(int64_t offset, int64_t count) const {
  ensure(offset >= 0 && count >= 0 && offset <= size() - count, "a read lies outside its file");
  std::string bytes(count, '\0');
  const std::scoped_lock lock(slots().mutex);
  if (count > 0) read_checked(offset, bytes);
  return bytes;
}

void DataFile::read_buffered(int64_t offset, std::span<char> out) const {
  ensure(offset >= 0 && offset <= size() - std::ssize(out), "a read lies outside its file");
  const std::scoped_lock lock(slots().mutex);
  while (!out.empty()) {
    const int64_t number = offset / kBlockBytes;
    constexpr uint64_t kStride = 1021;  // A prime stride sets the first blocks of different files apart.
    Slots::Block& block = slots().blocks[(id_ * kStride + number + number / kKeptBlocks) % kKeptBlocks];
    if (block.file != id_ || block.number != number) {
      block.file = 0;  // The read may fail.
      block.bytes.resize(std::min(kBlockBytes, size() - number * kBlockBytes));
      read_checked(number * kBlockBytes, block.bytes);
      block.file = id_;
      block.number = number;
    }
    const size_t count = block.bytes.copy(out.data(), out.size(), offset % kBlockBytes);
    offset += static_cast<int64_t>(count);
    out = out.subspan(count);
  }
}

// A write moves the file's times before it changes any byte. So if the stamp is the old one after the read,
// the bytes are the old ones too.
void DataFile::read_checked(int64_t offset, std::span<char> out) const {
  constexpr int kAttempts = 100;
  std::string problem;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    Slots::Open& open = slots().open_of(id_);
    if (open.file != id_) open = {id_, open_for_reading(path_)};
    problem = open.descriptor.valid() ? read_at(open.descriptor, offset, out) : system_error_text();
    if (stamp_of(open.descriptor) == stamp_) {
      if (problem.empty()) return;
      break;
    }
    accept_new_stamp();
  }
  fail(problem.empty() ? "kept being changed" : fmt::format("became unreadable ({})", problem));
}

// Fails unless the contents are still the same.
void DataFile::accept_new_stamp() const {
  slots().close(id_);
  const FileDescriptor file = open_for_reading(path_);
  const std::optional<FileStamp> now = file.valid() ? stamp_of(file) : std::nullopt;
  if (!now) {
    fail(errno == ENOENT ? "was deleted or moved"
                         : fmt::format("became unreadable ({})", system_error_text()));
  }
  if (now == stamp_) return;
  if (now->size != size()) {
    fail(fmt::format("{} from {} to {} bytes", now->size < size() ? "was truncated" : "grew",
                     with_commas(size()), with_commas(now->size)));
  }
  if (digest_ && size() <= kSmallFileBytes) {
    std::string contents(size(), '\0');
    if (!read_at(file, 0, contents).empty() || digest_of_contents(contents) != digest_)
      fail("was overwritten");
  } else if (now->modified != stamp_.modified || now->attributes == stamp_.attributes) {
    fail("was overwritten or touched");
  }
  stamp_ = *now;
}

void DataFile::fail(const std::string& event) const {
  throw InputError(
      fmt::format("{}: it {} while in use; {}", path_, event,
                  kind_ == Kind::kCached
                      ? fmt::format("delete {}, and the same command will make those cached tokens again",
                                    std::filesystem::path(path_).parent_path().string())
                      : "put it back as it was, and run the same command again"));
}

uint64_t DataFile::digest() const {
  if (const std::scoped_lock lock(slots().mutex); digest_) return *digest_;
  const uint64_t hash =
      hash_blocks(size(), [&](int64_t offset, int64_t count) { return read(offset, count); });
  set_digest(hash);
  return hash;
}

void DataFile::set_digest(uint64_t digest) const {
  const std::scoped_lock lock(slots().mutex);
  digest_ = digest;
}

void DataFile::check() const {
  const std::optional<FileStamp> now = stamp_at(path_);
  const std::scoped_lock lock(slots().mutex);
  if (now != stamp_) accept_new_stamp();
}

bool DataFile::is_untouched() const { return stamp_at(path_) == first_stamp_; }

void FileWatch::check_some() const {
  constexpr size_t kAtOnce = 16;
  for (size_t i = 0; i < std::min(kAtOnce, files_.size()); ++i) files_[next_++ % files_.size()]->check();
}

}  // namespace trainer
