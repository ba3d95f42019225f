// Keeps a second live run out of a run folder, without ever blocking a run whose predecessor died.
#pragma once

#include <atomic>
#include <filesystem>
#include <string>
#include <thread>

#include "core/io/file_lock.h"

namespace trainer {

// On one host the kernel's lock decides, and it is released when the process dies. Other hosts may not see
// that lock, so the owner also rewrites the file run.lock every two seconds as a heartbeat. A file that stays
// the same for ten seconds has no owner.
class FolderLock {
 public:
  // Refuses a folder that is in use. It writes nothing.
  explicit FolderLock(std::filesystem::path folder);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() { release(); }

  // Starts to show other hosts that the folder is in use.
  void announce();
  // Returns false if a run on another host took the folder while this one was suspended.
  bool is_held() const { return !lost_; }
  // Stops the heartbeat and deletes run.lock. Any thread may call it.
  void release();

 private:
  std::filesystem::path file() const;
  std::string contents() const;
  [[noreturn]] void refuse(const std::string& contents) const;
  void write(int64_t beat);

  std::filesystem::path folder_;
  DirectoryLock lock_;
  std::string found_;  // This is what run.lock held when the lock was taken.
  std::string owner_;  // While this process owns run.lock, the file starts with these lines.
  std::atomic<bool> lost_ = false;
  bool warned_ = false;
  std::jthread renewer_;
};

}  // namespace trainer
