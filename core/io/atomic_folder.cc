#include "core/io/atomic_folder.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "core/error.h"
#include "core/file.h"
#include "core/io/host.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPartial = ".partial";

// The name is hidden, so that no glob of the user's finds it.
fs::path hidden_sibling(const fs::path& target, const char* suffix) {
  return target.parent_path() / ("." + target.filename().string() + suffix);
}

fs::path without_final_slash(const fs::path& folder) {
  const fs::path whole = fs::absolute(folder);
  return whole.has_filename() ? whole : whole.parent_path();
}

// Some cluster file systems lock within one host only, so another host's folder may be in use.
void clear_leftovers(const fs::path& partial, const std::string& own_prefix) {
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(1);
  std::error_code ignored;
  for (const fs::directory_entry& folder : fs::directory_iterator(partial, ignored)) {
    bool in_use = folder.last_write_time(ignored) > long_ago;
    for (const fs::directory_entry& file : fs::directory_iterator(folder, ignored))
      in_use |= file.last_write_time(ignored) > long_ago;
    if (!in_use || folder.path().filename().string().starts_with(own_prefix)) fs::remove_all(folder, ignored);
  }
}

}  // namespace

StagingFolder::StagingFolder(const fs::path& target, const std::function<void()>& on_wait) {
  const fs::path partial = hidden_sibling(target, kPartial);
  const std::string own_prefix = host_name() + "@";
  folder_ = partial / (own_prefix + std::to_string(::getpid()));

  std::error_code error;
  if (target.has_parent_path()) fs::create_directories(target.parent_path(), error);
  if (!error && lock_.emplace(hidden_sibling(target, ".lock"), on_wait).is_held())
    clear_leftovers(partial, own_prefix);
  if (!error) fs::create_directories(folder_, error);
  if (error) throw InputError(fmt::format("{}: cannot write there: {}", target.string(), error.message()));
}

StagingFolder::~StagingFolder() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
  fs::remove(folder_.parent_path(), ignored);
}

void make_once(const fs::path& folder, const std::function<void(const fs::path&)>& fill,
               const std::function<void()>& on_wait) {
  std::error_code ignored;
  if (fs::exists(folder, ignored)) return;
  const StagingFolder staging(folder, on_wait);
  if (fs::exists(folder)) return;
  fill(staging.folder());
  try {
    rename_durably(staging.folder(), folder);
  } catch (const Error&) {
    if (!fs::exists(folder)) throw;  // Otherwise a process that no lock held back was first.
  }
}

// An existing folder may be a mount point, which a rename cannot cross, so its files are staged inside it.
AtomicFolder::AtomicFolder(const fs::path& folder)
    : folder_(without_final_slash(folder)),
      existed_(fs::exists(folder_)),
      stage_(existed_ ? folder_ / kPartial : hidden_sibling(folder_, kPartial)) {
  std::error_code error;
  fs::create_directories(stage_, error);
  if (error)
    throw InputError(
        fmt::format("cannot write to {}: {}; name another folder", folder.string(), error.message()));
  lock_ = DirectoryLock::try_lock(stage_);
  if (!lock_) throw Error(fmt::format("{}: cannot open: {}", stage_.string(), system_error_text()));
  if (lock_->state() == LockState::kBusy) {
    throw InputError(
        fmt::format("{}: another process is writing it; wait, or name another folder", folder.string()));
  }
  for (const fs::directory_entry& left : fs::directory_iterator(stage_)) fs::remove(left);
}

AtomicFolder::~AtomicFolder() {
  std::error_code ignored;
  fs::remove_all(stage_, ignored);
}

bool AtomicFolder::is_occupied(const fs::path& folder) {
  return fs::exists(folder) &&
         std::ranges::any_of(fs::directory_iterator(folder), [](const fs::directory_entry& entry) {
           return entry.path().filename() != kPartial;
         });
}

fs::path AtomicFolder::file(const std::string& name) { return stage_ / names_.emplace_back(name); }

void AtomicFolder::publish() {
  if (!existed_) return rename_durably(stage_, folder_);
  for (const std::string& name : retired_) {
    if (fs::exists(folder_ / name)) move_aside(folder_ / name);
  }
  for (const std::string& name : names_) rename_durably(stage_ / name, folder_ / name);
}

}  // namespace trainer
