// Keeps a second live run out of a folder, and never one that comes after a dead process or a lost host.
#pragma once

#include <atomic>
#include <filesystem>
#include <string>
#include <thread>

#include "core/io/file_lock.h"

namespace trainer {

// On one host the kernel's lock decides, which goes with the process. Other hosts may not see that, so the
// owner also rewrites the file run.lock every two seconds; one that stays the same for ten is nobody's.
class FolderLock {
 public:
  // Refuses a folder that is in use. It writes nothing.
  explicit FolderLock(std::filesystem::path folder);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() { release(); }

  // Starts to show other hosts that the folder is in use.
  void announce();
  // False if a run on another host took the folder while this one stood still.
  bool is_held() const { return !lost_; }
  // Any thread may call it.
  void release();

 private:
  std::filesystem::path file() const;
  std::string contents() const;
  [[noreturn]] void refuse(const std::string& contents) const;
  void write(int64_t beat);

  std::filesystem::path folder_;
  DirectoryLock lock_;
  std::string found_;  // What the file held when the lock was taken.
  std::string owner_;  // How it begins while it is ours.
  std::atomic<bool> lost_ = false;
  bool warned_ = false;
  std::jthread renewer_;
};

}  // namespace trainer
