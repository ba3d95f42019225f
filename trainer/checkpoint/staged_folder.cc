#include "trainer/checkpoint/staged_folder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>

#include "core/error.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPartial = ".partial";

fs::path without_final_slash(const fs::path& folder) {
  const fs::path whole = fs::absolute(folder);
  return whole.has_filename() ? whole : whole.parent_path();
}

}  // namespace

// An old folder may be a mount point, so its stage lies inside it.
StagedFolder::StagedFolder(const fs::path& folder)
    : folder_(without_final_slash(folder)),
      existed_(fs::exists(folder_)),
      stage_(existed_ ? folder_ / kPartial
                      : folder_.parent_path() / ("." + folder_.filename().string() + kPartial)) {
  std::error_code error;
  fs::create_directories(stage_, error);
  if (error)
    throw InputError(
        fmt::format("cannot write to {}: {}; name another folder", folder.string(), error.message()));
  lock_ = FileDescriptor(open(stage_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock_.valid()) throw Error(fmt::format("{}: cannot open: {}", stage_.string(), system_error_text()));
  // Any other failure means a file system without locks, where the export goes on unguarded.
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw InputError(
        fmt::format("{}: another process is writing it; wait, or name another folder", folder.string()));
  }
  for (const fs::directory_entry& left : fs::directory_iterator(stage_)) fs::remove(left);
}

StagedFolder::~StagedFolder() {
  std::error_code ignored;
  fs::remove_all(stage_, ignored);
}

bool StagedFolder::is_occupied(const fs::path& folder) {
  return fs::exists(folder) &&
         std::ranges::any_of(fs::directory_iterator(folder), [](const fs::directory_entry& entry) {
           return entry.path().filename() != kPartial;
         });
}

fs::path StagedFolder::file(const std::string& name) { return stage_ / names_.emplace_back(name); }

void StagedFolder::publish() {
  if (!existed_) return rename_durably(stage_, folder_);
  for (const std::string& name : retired_) {
    if (fs::exists(folder_ / name)) move_aside(folder_ / name);
  }
  for (const std::string& name : names_) rename_durably(stage_ / name, folder_ / name);
}

}  // namespace trainer
