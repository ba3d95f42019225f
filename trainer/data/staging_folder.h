// Makes files where nobody sees them half written, one process at a time.
#pragma once

#include <filesystem>
#include <functional>

#include "core/file.h"
#include "core/immovable.h"

namespace trainer {

// An empty folder beside `target`, under a lock that the system frees if this process dies. What a dead one
// left is cleared away, and so is this folder at the end.
class StagingFolder : public Immovable {
 public:
  // Calls `on_wait` again and again while another process has the lock. A place that cannot be written is an
  // InputError.
  StagingFolder(const std::filesystem::path& target, const std::function<void()>& on_wait);
  ~StagingFolder() override;

  const std::filesystem::path& folder() const { return folder_; }

 private:
  bool take_lock(const std::function<void()>& on_wait);

  std::filesystem::path lock_path_;
  FileDescriptor lock_;
  std::filesystem::path folder_;
};

// Unless `folder` is there, or appears while waiting for another process, has `fill` write its files. It
// appears whole or not at all.
void make_once(const std::filesystem::path& folder,
               const std::function<void(const std::filesystem::path&)>& fill,
               const std::function<void()>& on_wait);

}  // namespace trainer
