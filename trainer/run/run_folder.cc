#include "trainer/run/run_folder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "trainer/config/parse.h"
#include "trainer/report/console.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

// Tells our config.yaml from a file of the user's, which must not be overwritten.
constexpr std::string_view kConfigHeader = "# The resolved settings of the run in this folder.\n";

bool holds_working_directory(const fs::path& folder) {
  const fs::path outer = fs::canonical(folder);
  return std::ranges::mismatch(outer, fs::current_path()).in1 == outer.end();
}

}  // namespace

RunFolder::RunFolder(fs::path path, bool fresh) : path_(std::move(path)), fresh_(fresh) {
  if (!fs::exists(path_)) return;
  if (!fs::is_directory(path_)) {
    throw InputError(fmt::format("run.dir {} is a file; name a folder", path_.string()));
  }
  lock();
  if (fs::exists(config_file()) && !has_saved_config() && !fs::exists(metrics_file())) {
    throw InputError(
        fmt::format("{} was not written by a run, and would be overwritten; choose another run.dir",
                    config_file().string()));
  }
  if (fresh_ && holds_working_directory(path_)) {
    throw InputError(
        fmt::format("--fresh cannot move {} aside, since it holds the working directory", path_.string()));
  }
}

std::optional<Checkpoint> RunFolder::newest_checkpoint() const {
  return fresh_ ? std::nullopt : trainer::newest_checkpoint(path_);
}

std::optional<Config> RunFolder::saved_config() const {
  if (fresh_ || !fs::exists(config_file())) return std::nullopt;
  return parse_saved_config(read_file(config_file()), config_file().string());
}

void RunFolder::begin(const Config& config) {
  if (fresh_ && lock_.valid() && !fs::is_empty(path_)) {
    say(fmt::format("moved the old run to {}", move_aside(fs::canonical(path_)).string()));
    lock_ = FileDescriptor();
  }
  if (!lock_.valid()) {
    std::error_code error;
    fs::create_directories(fs::is_symlink(path_) ? path_.parent_path() / fs::read_symlink(path_) : path_,
                           error);
    if (error)
      config.refuse("run.dir", fmt::format("{} cannot be created: {}", path_.string(), error.message()));
    lock();
    if (has_saved_config())
      throw Error(fmt::format("{}: another run took this folder just now", path_.string()));
  }
  replace_file(config_file(), std::string(kConfigHeader) + to_yaml(config));
}

bool RunFolder::has_saved_config() const {
  return fs::exists(config_file()) && read_file(config_file()).starts_with(kConfigHeader);
}

// The kernel drops the lock when the process dies. A file system without locks goes unprotected.
void RunFolder::lock() {
  lock_ = FileDescriptor(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock_.valid())
    throw InputError(fmt::format("{}: cannot open: {}", path_.string(), system_error_text()));
  if (::flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw InputError(
        fmt::format("{} is in use by a live run; stop that, or choose another run.dir", path_.string()));
  }
}

}  // namespace trainer
