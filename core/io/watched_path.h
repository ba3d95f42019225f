// Notices when a file or folder is deleted, moved or replaced.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "core/file.h"

namespace trainer {

// It keeps the file or folder open, so that no new one can be given the same inode.
class WatchedPath {
 public:
  explicit WatchedPath(std::filesystem::path path);

  // A fault that may pass, such as an I/O error, counts as still being there.
  bool is_at(const std::filesystem::path& path) const;
  // Returns where the file is now, or nothing if it was deleted, or moved by another host.
  std::optional<std::filesystem::path> location() const;
  // Returns nothing while the file is in its place, and otherwise a clause such as "run was moved to
  // /data/old".
  std::optional<std::string> change() const;
  // Returns a path by which this process can open the file, whatever has happened to its name.
  std::filesystem::path handle() const;

 private:
  std::filesystem::path path_;
  FileDescriptor descriptor_;
};

}  // namespace trainer
