#include "core/io/watched_path.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <cerrno>
#include <utility>

#include "core/error.h"

namespace trainer {

namespace fs = std::filesystem;

WatchedPath::WatchedPath(fs::path path)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_PATH | O_CLOEXEC)) {
  if (!descriptor_.valid())
    throw Error(fmt::format("{}: cannot open: {}", path_.string(), system_error_text()));
}

bool WatchedPath::is_at(const fs::path& path) const {
  struct stat named{};
  struct stat held{};
  if (::stat(path.c_str(), &named) != 0 || ::fstat(descriptor_.get(), &held) != 0)
    return errno != ENOENT && errno != ENOTDIR && errno != ESTALE;
  return named.st_dev == held.st_dev && named.st_ino == held.st_ino;
}

std::optional<fs::path> WatchedPath::location() const {
  if (is_at(path_)) return path_;
  std::error_code error;
  fs::path now = fs::read_symlink(handle(), error);
  return !error && is_at(now) ? std::optional(std::move(now)) : std::nullopt;
}

std::optional<std::string> WatchedPath::change() const {
  const std::optional<fs::path> now = location();
  if (now == path_) return std::nullopt;
  if (now) return fmt::format("{} was moved to {}", path_.string(), now->string());
  std::error_code absent;
  return fmt::format("{} was {}", path_.string(), fs::exists(path_, absent) ? "replaced" : "removed");
}

fs::path WatchedPath::handle() const { return fmt::format("/proc/self/fd/{}", descriptor_.get()); }

}  // namespace trainer
