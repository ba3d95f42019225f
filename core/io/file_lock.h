// Exclusive advisory locks (flock), which the kernel releases when their process dies.
//
// Some file systems have no locks, and some cluster file systems lock within one host only. A caller must
// therefore stay correct, if slower, when a lock does not keep another process out.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <utility>

#include "core/file.h"
#include "core/immovable.h"

namespace trainer {

enum class LockState : uint8_t {
  kHeld,         // This process holds the lock.
  kBusy,         // Another process holds the lock.
  kUnsupported,  // The file system could not give a lock.
};

// A lock on a folder itself, so taking it writes nothing. It never waits.
class DirectoryLock {
 public:
  // Returns nothing, with the cause in errno, if the folder cannot be opened.
  static std::optional<DirectoryLock> try_lock(const std::filesystem::path& folder);

  LockState state() const { return state_; }
  // Returns a path that leads to the locked folder even after it is moved, and never to its replacement.
  std::filesystem::path handle() const;

 private:
  DirectoryLock(FileDescriptor folder, LockState state) : folder_(std::move(folder)), state_(state) {}

  FileDescriptor folder_;
  LockState state_;
};

// A lock on a file that exists only for this purpose, and is deleted when the lock is released.
class LockFile : public Immovable {
 public:
  // Waits for the lock, and calls `on_wait` repeatedly meanwhile. A file that cannot be created is an
  // InputError.
  LockFile(std::filesystem::path path, const std::function<void()>& on_wait);
  ~LockFile() override;

  // Returns false if the file system has no locks.
  bool is_held() const { return state_ == LockState::kHeld; }

 private:
  std::filesystem::path path_;
  FileDescriptor file_;
  LockState state_ = LockState::kBusy;
};

}  // namespace trainer
