// Preloaded into the program, to make its storage fail, or the process die, at a chosen point.
//
// A point is a call on a run's checkpoints or metrics, with the count of such calls on that name so far:
// "write manifest.json 2". Every partial folder goes by the name "partial".
//   FAULT_LOG      a file to list the points in
//   FAULT_POINT    where FAULT strikes
//   FAULT          "signal N"; "blip", an I/O error; "error" or "full", which last; or "wait PATH", until it
//                  exists
//   FAULT_SECONDS  how far the monotonic clock jumps ahead after FAULT, so that the call seems that slow
//   FAULT_DIRECT   a file to list the transfers past the page cache in, each of which is refused
//   FAULT_FREE     the bytes that every file system has free
//   FAULT_READS    a file to list the files of checkpoints in, each time that one is closed after reading
#undef _FORTIFY_SOURCE  // With it, the C library's header defines a pread of its own.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <map>
#include <mutex>
#include <string>
#include <tuple>

namespace {

#define REAL(name) reinterpret_cast<decltype(&::name)>(::dlsym(RTLD_NEXT, #name))

std::atomic<int> lasting_error = 0;
std::atomic<int> skipped_seconds = 0;

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string path_of(int descriptor) {
  std::array<char, 4096> path{};
  const std::string link = "/proc/self/fd/" + std::to_string(descriptor);
  return ::readlink(link.c_str(), path.data(), path.size() - 1) > 0 ? path.data() : "";
}

void append_line(const char* file_setting, const std::string& line) {
  const int log = ::open(setting(file_setting).c_str(), O_WRONLY | O_APPEND | O_CREAT, 0666);
  if (log < 0) return;
  std::ignore = REAL(write)(log, (line + "\n").c_str(), line.size() + 1);
  REAL(close)(log);
}

std::string count_point(const char* call, const std::string& path) {
  static std::mutex mutex;
  static std::map<std::string, int> counts;
  const std::string name = path.substr(path.rfind('/') + 1);
  std::string point = call + (" " + (name.starts_with("partial") ? "partial" : name));
  const std::scoped_lock lock(mutex);
  point += " " + std::to_string(++counts[point]);
  append_line("FAULT_LOG", point);
  return point;
}

// Returns whether the call is to fail, with errno set. `tear` performs half of the call.
template <typename Tear>
bool fails(const char* call, const std::string& path, const Tear& tear) {
  if (path.find("/checkpoints") == std::string::npos && !path.ends_with("/metrics.jsonl")) return false;
  if (count_point(call, path) == setting("FAULT_POINT")) {
    const std::string fault = setting("FAULT");
    const std::string argument = fault.substr(fault.find(' ') + 1);
    if (fault == "signal 9") tear();
    if (fault.starts_with("signal")) std::raise(std::stoi(argument));
    for (int tries = 0; fault.starts_with("wait") && tries < 20000 && ::access(argument.c_str(), F_OK) != 0;
         ++tries) {
      ::usleep(5000);
    }
    if (!setting("FAULT_SECONDS").empty()) skipped_seconds = std::stoi(setting("FAULT_SECONDS"));
    if (fault == "error" || fault == "full") lasting_error = fault == "full" ? ENOSPC : EIO;
    errno = EIO;
    if (fault == "blip") return true;
  }
  if (lasting_error == 0 || path.ends_with("/metrics.jsonl")) return false;
  errno = lasting_error;
  return true;
}

bool fails(const char* call, const std::string& path) {
  return fails(call, path, [] {});
}

bool refuses_direct_transfer(const char* call, int descriptor) {
  if (setting("FAULT_DIRECT").empty() || (::fcntl(descriptor, F_GETFL) & O_DIRECT) == 0) return false;
  append_line("FAULT_DIRECT", call);
  errno = EINVAL;
  return true;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved ones.
extern "C" {

ssize_t write(int descriptor, const void* data, size_t size) {
  const auto tear = [&] { std::ignore = REAL(write)(descriptor, data, size / 2); };
  return fails("write", path_of(descriptor), tear) ? -1 : REAL(write)(descriptor, data, size);
}

ssize_t pread(int descriptor, void* data, size_t size, off_t offset) {
  return refuses_direct_transfer("read", descriptor) ? -1 : REAL(pread)(descriptor, data, size, offset);
}

ssize_t pwrite(int descriptor, const void* data, size_t size, off_t offset) {
  return refuses_direct_transfer("write", descriptor) ? -1 : REAL(pwrite)(descriptor, data, size, offset);
}

int fsync(int descriptor) {
  const std::string path = path_of(descriptor);
  if (!fails("sync", path)) return 0;  // The tests' files need not outlast the machine.
  const int error = errno;
  std::ignore = ::ftruncate(descriptor, 0);  // The kernel may drop what it failed to sync.
  errno = error;
  return -1;
}

int close(int descriptor) {
  const bool written = (::fcntl(descriptor, F_GETFL) & O_ACCMODE) == O_WRONLY;
  const std::string path = path_of(descriptor);
  if (!written && path.find("/checkpoints/") != std::string::npos) append_line("FAULT_READS", path);
  const int result = REAL(close)(descriptor);
  return written && fails("close", path) ? -1 : result;
}

int rename(const char* from, const char* to) noexcept {
  return fails("rename", from) ? -1 : REAL(rename)(from, to);
}

int statvfs(const char* path, struct statvfs* status) noexcept {
  const int result = REAL(statvfs)(path, status);
  if (const std::string bytes = setting("FAULT_FREE"); result == 0 && !bytes.empty()) {
    status->f_bavail = std::stoull(bytes) / status->f_frsize;
  }
  return result;
}

int clock_gettime(clockid_t clock, timespec* time) noexcept {
  static const auto real = REAL(clock_gettime);
  const int result = real(clock, time);
  if (result == 0 && clock == CLOCK_MONOTONIC) time->tv_sec += skipped_seconds;
  return result;
}

// There is no use in waiting for a fault that lasts. Longer sleeps are those of a rank that waits for rank 0.
int nanosleep(const timespec* time, timespec* left) {
  return lasting_error != 0 && time->tv_sec <= 3 ? 0 : REAL(nanosleep)(time, left);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
