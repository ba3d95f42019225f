#include "core/io/file_lock.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <chrono>
#include <thread>

#include "core/error.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::milliseconds kPollInterval(50);

// After kUnsupported, errno holds the cause.
LockState try_flock(const FileDescriptor& file) {
  if (::flock(file.get(), LOCK_EX | LOCK_NB) == 0) return LockState::kHeld;
  return errno == EWOULDBLOCK ? LockState::kBusy : LockState::kUnsupported;
}

bool is_linked_at(const FileDescriptor& file, const fs::path& path) {
  struct stat held{};
  struct stat named{};
  return ::fstat(file.get(), &held) == 0 && ::stat(path.c_str(), &named) == 0 && held.st_ino == named.st_ino;
}

}  // namespace

std::optional<DirectoryLock> DirectoryLock::try_lock(const fs::path& folder) {
  FileDescriptor descriptor(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!descriptor.valid()) return std::nullopt;
  const LockState state = try_flock(descriptor);
  return DirectoryLock(std::move(descriptor), state);
}

fs::path DirectoryLock::handle() const { return fmt::format("/proc/self/fd/{}", folder_.get()); }

// The last holder deletes the file, so every try opens it anew, and a lock on a deleted file does not count.
LockFile::LockFile(fs::path path, const std::function<void()>& on_wait) : path_(std::move(path)) {
  while (true) {
    file_ = FileDescriptor(::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    if (!file_.valid()) {
      throw InputError(
          fmt::format("{}: cannot write there: {}", path_.parent_path().string(), system_error_text()));
    }
    state_ = try_flock(file_);
    if (state_ == LockState::kHeld && is_linked_at(file_, path_)) return;
    if (state_ == LockState::kUnsupported && errno != EINTR && errno != ESTALE) return;
    if (state_ == LockState::kBusy) {
      on_wait();
      std::this_thread::sleep_for(kPollInterval);
    }
  }
}

LockFile::~LockFile() {
  std::error_code ignored;  // A lock file that stays behind blocks nobody.
  fs::remove(path_, ignored);
}

}  // namespace trainer
