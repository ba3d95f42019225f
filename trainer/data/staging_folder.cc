#include "trainer/data/staging_folder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <thread>

#include "core/error.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

std::string host_name() {
  std::array<char, 256> name{};
  return ::gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "host";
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
  // Hidden, so that no glob of the user's finds them.
  const std::string stem = (target.parent_path() / ("." + target.filename().string())).string();
  lock_path_ = stem + ".lock";
  const fs::path partial = stem + ".partial";
  const std::string own_prefix = host_name() + "@";
  folder_ = partial / (own_prefix + std::to_string(::getpid()));

  std::error_code error;
  if (target.has_parent_path()) fs::create_directories(target.parent_path(), error);
  if (!error && take_lock(on_wait)) clear_leftovers(partial, own_prefix);
  if (!error) fs::create_directories(folder_, error);
  if (error) throw InputError(fmt::format("{}: cannot write there: {}", target.string(), error.message()));
}

// False where the file system has no locks; processes then each do the work.
bool StagingFolder::take_lock(const std::function<void()>& on_wait) {
  while (true) {
    lock_ = FileDescriptor(::open(lock_path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    if (!lock_.valid())
      throw InputError(
          fmt::format("{}: cannot write there: {}", lock_path_.parent_path().string(), system_error_text()));
    if (::flock(lock_.get(), LOCK_EX | LOCK_NB) == 0) {
      // Its last holder may have removed this very file.
      struct stat held{};
      struct stat named{};
      if (::fstat(lock_.get(), &held) == 0 && ::stat(lock_path_.c_str(), &named) == 0 &&
          held.st_ino == named.st_ino)
        return true;
    } else if (errno == EWOULDBLOCK) {
      on_wait();
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    } else if (errno != EINTR && errno != ESTALE) {
      return false;
    }
  }
}

StagingFolder::~StagingFolder() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
  fs::remove(folder_.parent_path(), ignored);
  fs::remove(lock_path_, ignored);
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

}  // namespace trainer
