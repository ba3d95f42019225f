#include "trainer/run/folder_lock.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <utility>

#include "core/error.h"
#include "core/file.h"
#include "core/io/host.h"
#include "trainer/metrics/console.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kTimeBetweenBeats(2);
constexpr std::chrono::seconds kTimeToWatch(10);
// A file this old has no owner, since no two clocks of a cluster differ by so much.
constexpr std::chrono::minutes kPlainlyOld(10);

std::string read_if_there(const fs::path& file) {
  try {
    return read_file(file);
  } catch (const InputError&) {
    return "";
  }
}

// Processes with the same boot id share a kernel and see each other's locks, whatever their containers call
// the host.
std::string kernel_line() { return "boot " + read_if_there("/proc/sys/kernel/random/boot_id"); }

std::string own_lines() {
  return fmt::format("process {} on {}\n{}", ::getpid(), host_name(), kernel_line());
}

DirectoryLock try_lock(const fs::path& folder) {
  std::optional<DirectoryLock> lock = DirectoryLock::try_lock(folder);
  if (!lock) throw InputError(fmt::format("{}: cannot open: {}", folder.string(), system_error_text()));
  return std::move(*lock);
}

}  // namespace

FolderLock::FolderLock(fs::path folder)
    : folder_(std::move(folder)), lock_(try_lock(folder_)), owner_(own_lines()) {
  if (lock_.state() == LockState::kBusy) refuse(contents());
  const bool locked = lock_.state() == LockState::kHeld;

  found_ = contents();
  std::error_code error;
  if (found_.empty() || (locked && found_.find(kernel_line()) != std::string::npos) ||
      fs::last_write_time(file(), error) < fs::file_time_type::clock::now() - kPlainlyOld) {
    return;
  }
  const auto deadline = std::chrono::steady_clock::now() + kTimeToWatch;
  while (!found_.empty() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    const std::string now = contents();
    if (!now.empty() && now != found_) refuse(now);
    found_ = now;
  }
}

void FolderLock::announce() {
  if (const std::string now = contents(); !now.empty() && now != found_) refuse(now);
  std::error_code ignored;  // A fault of the lock file must not end the run.
  fs::remove(file(), ignored);
  write(0);
  renewer_ = std::jthread([this](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any never;
    for (int64_t beat = 1; !lost_; ++beat) {
      never.wait_for(lock, stop, kTimeBetweenBeats, [] { return false; });
      const std::string now = contents();
      lost_ = !now.empty() && !now.starts_with(owner_);
      if (stop.stop_requested()) return;
      if (!lost_) write(beat);
    }
  });
}

void FolderLock::release() {
  if (!renewer_.joinable()) return;
  renewer_.request_stop();
  renewer_.join();
  std::error_code ignored;  // A file that stays blocks nobody.
  if (!lost_) fs::remove(file(), ignored);
}

// The file is named through the folder's descriptor, so that the lock follows a folder that is moved, and
// never touches one that takes its place.
fs::path FolderLock::file() const { return lock_.handle() / "run.lock"; }

std::string FolderLock::contents() const { return read_if_there(file()); }

void FolderLock::refuse(const std::string& contents) const {
  const std::string who =
      contents.empty() ? "" : fmt::format(" ({})", contents.substr(0, contents.find('\n')));
  throw InputError(fmt::format("{} is in use by a live run{}; stop that, or choose another run.dir",
                               folder_.string(), who));
}

// The file is rewritten in place and at a fixed length, so that a reader never finds it empty. A fault must
// not end the run: if it lasts, a save will report it.
void FolderLock::write(int64_t beat) {
  const std::string text = fmt::format("{}beat {:012}\n", owner_, beat);
  const FileDescriptor output(::open(file().c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  const bool written =
      output.valid() && ::pwrite(output.get(), text.data(), text.size(), 0) == std::ssize(text);
  // A folder that has been deleted is reported by the run's next look at it.
  if (written || errno == ENOENT || std::exchange(warned_, true)) return;
  const std::string cause = system_error_text();
  warn(fmt::format("{}: cannot write: {}; a run on another host may take the folder for free",
                   (folder_ / "run.lock").string(), cause));
}

}  // namespace trainer
