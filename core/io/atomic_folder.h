// Writes files in a hidden staging folder and then renames them, so that nobody sees them half written.
//
// The names of the staging folders and lock files are shared with released versions of the program, which may
// run at the same time, so they must not change.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/immovable.h"
#include "core/io/file_lock.h"

namespace trainer {

// An empty staging folder for output that many processes may want at once, such as a cache entry. They take
// turns; where locks do not keep them apart, each works in a folder of its own. The caller renames the files.
class StagingFolder : public Immovable {
 public:
  // Waits until no other process is staging `target`, and calls `on_wait` repeatedly meanwhile. It deletes
  // what dead processes left behind. A place that cannot be written is an InputError.
  StagingFolder(const std::filesystem::path& target, const std::function<void()>& on_wait);
  // Deletes the staging folder and whatever is still in it.
  ~StagingFolder() override;

  const std::filesystem::path& folder() const { return folder_; }

 private:
  std::optional<LockFile> lock_;
  std::filesystem::path folder_;
};

// Creates `folder`, whole or not at all, from the files that `fill` writes into the path that it is given. It
// does nothing if the folder exists, or if another process creates it while this one waits.
void make_once(const std::filesystem::path& folder,
               const std::function<void(const std::filesystem::path&)>& fill,
               const std::function<void()>& on_wait);

// An output folder that the user named, such as that of an export. It may exist already and hold other files.
// A second writer is refused instead of being made to wait.
class AtomicFolder : public Immovable {
 public:
  // Deletes what a killed process staged for this folder. A live writer is an InputError.
  explicit AtomicFolder(const std::filesystem::path& folder);
  // Deletes the files that were not published.
  ~AtomicFolder() override;

  // Returns whether the folder exists and holds more than what a killed process staged.
  static bool is_occupied(const std::filesystem::path& folder);

  // Returns the path at which to write the file `name`.
  std::filesystem::path file(const std::string& name);
  // Makes `publish` move the folder's old file `name` aside, if there is one.
  void retire(const std::string& name) { retired_.push_back(name); }
  // A new folder appears in one step. An existing one gets the files in the order of the calls to `file`.
  void publish();

 private:
  std::filesystem::path folder_;
  bool existed_;
  std::filesystem::path stage_;
  std::optional<DirectoryLock> lock_;
  std::vector<std::string> names_;
  std::vector<std::string> retired_;
};

}  // namespace trainer
