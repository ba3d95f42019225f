// Files that are written out of sight, and appear in their folder only once all are complete.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "core/file.h"
#include "core/immovable.h"

namespace trainer {

class StagedFolder : public Immovable {
 public:
  // What a killed process staged for this folder is cleared. One that is still at it is an InputError.
  explicit StagedFolder(const std::filesystem::path& folder);
  // Removes what was not published.
  ~StagedFolder() override;

  // Whether the folder exists and holds more than what a killed process staged.
  static bool is_occupied(const std::filesystem::path& folder);

  // Where to write a file.
  std::filesystem::path file(const std::string& name);
  // If the folder has this file, publishing moves it aside.
  void retire(const std::string& name) { retired_.push_back(name); }
  // A new folder appears at once. Into an old one the files move in the order of `file`.
  void publish();

 private:
  std::filesystem::path folder_;
  bool existed_;
  std::filesystem::path stage_;
  FileDescriptor lock_;
  std::vector<std::string> names_;
  std::vector<std::string> retired_;
};

}  // namespace trainer
