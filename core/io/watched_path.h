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
  // Where it is now. Nothing if it was deleted, or moved by another host.
  std::optional<std::filesystem::path> location() const;
  // Nothing while it is in its place; otherwise a clause such as "run was moved to /data/old".
  std::optional<std::string> change() const;
  // A name by which this process can open it, whatever has happened to its own.
  std::filesystem::path handle() const;

 private:
  std::filesystem::path path_;
  FileDescriptor descriptor_;
};

}  // namespace trainer
