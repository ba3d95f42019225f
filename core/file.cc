#include "core/file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <system_error>
#include <thread>

#include "core/error.h"

namespace trainer {
namespace {

[[noreturn]] void cannot_read(const std::filesystem::path& path, const std::string& cause) {
  throw InputError(fmt::format("{}: cannot read: {}", path.string(), cause));
}

FileDescriptor open_for_reading(const std::filesystem::path& path, int flags = 0) {
  FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | flags));
  if (!file.valid()) cannot_read(path, system_error_text());
  return file;
}

}  // namespace

std::string system_error_text() { return std::generic_category().message(errno); }

// Whoever writes data closes the file before this and checks the result, as OutputFile::commit does.
FileDescriptor::~FileDescriptor() {
  if (valid()) ::close(descriptor_);
}

MappedFile::MappedFile(const std::filesystem::path& path) {
  const FileDescriptor file = open_for_reading(path, O_NONBLOCK);  // Opening a named pipe would block.
  struct stat status{};
  if (::fstat(file.get(), &status) != 0) cannot_read(path, system_error_text());
  if (!S_ISREG(status.st_mode)) cannot_read(path, "it is not a regular file");
  if (status.st_size == 0) return;
  const auto size = static_cast<size_t>(status.st_size);
  const void* data = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (data == MAP_FAILED) cannot_read(path, system_error_text());
  bytes_ = {static_cast<const char*>(data), size};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) ::munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

OutputFile::OutputFile(std::filesystem::path path, Mode mode)
    : path_(std::move(path)),
      descriptor_(::open(path_.c_str(),
                         O_WRONLY | O_CREAT | O_CLOEXEC | (mode == Mode::kAppend ? O_APPEND : O_TRUNC),
                         0666)) {
  if (!descriptor_.valid()) fail("create");
}

void OutputFile::drain(std::string_view& bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_.get(), bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail("write");
    bytes.remove_prefix(static_cast<size_t>(written));
  }
}

void OutputFile::commit() {
  if (::fsync(descriptor_.get()) != 0) fail("sync");
  if (::close(descriptor_.release()) != 0) fail("close");
}

void OutputFile::fail(std::string_view action) const {
  const char* advice = errno == EFBIG ? " (`ulimit -f` may limit the size of files)" : "";
  throw Error(fmt::format("{}: cannot {}: {}{}", path_.string(), action, system_error_text(), advice));
}

std::string read_file(const std::filesystem::path& path) {
  const FileDescriptor file = open_for_reading(path);
  std::string contents;
  std::array<char, 65536> block{};
  while (true) {
    const ssize_t count = ::read(file.get(), block.data(), block.size());
    if (count == 0) return contents;
    if (count < 0 && errno != EINTR) cannot_read(path, system_error_text());
    if (count > 0) contents.append(block.data(), static_cast<size_t>(count));
  }
}

void with_retries(const std::function<void()>& action) {
  for (const int milliseconds : {20, 500, 3000}) {
    try {
      action();
      return;
    } catch (const std::runtime_error& error) {
      std::fputs(fmt::format("warning: {}; trying again\n", error.what()).c_str(), stderr);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
  }
  action();
}

void sync_folder(const std::filesystem::path& folder) {
  const FileDescriptor handle(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  // Some network file systems cannot sync a folder, and say so with EINVAL.
  if (!handle.valid() || (::fsync(handle.get()) != 0 && errno != EINVAL)) {
    throw Error(fmt::format("{}: cannot sync: {}", folder.string(), system_error_text()));
  }
}

void rename_durably(const std::filesystem::path& from, const std::filesystem::path& to) {
  if (std::filesystem::is_directory(from)) sync_folder(from);
  if (::rename(from.c_str(), to.c_str()) != 0) {
    throw Error(fmt::format("{}: cannot rename to {}: {}", from.string(), to.string(), system_error_text()));
  }
  sync_folder(std::filesystem::absolute(to).parent_path());
}

std::filesystem::path move_aside(const std::filesystem::path& path) {
  const std::filesystem::path named = path.has_filename() ? path : path.parent_path();  // "run/" is "run".
  for (int number = 1;; ++number) {
    std::filesystem::path aside = fmt::format("{}.old-{}", named.string(), number);
    if (std::filesystem::exists(std::filesystem::symlink_status(aside))) continue;
    rename_durably(named, aside);
    return aside;
  }
}

void replace_file(const std::filesystem::path& path, std::string_view contents) {
  const std::filesystem::path partial = path.string() + ".partial";
  OutputFile file(partial);
  try {
    file.write(contents);
    file.commit();
  } catch (const Error&) {
    std::error_code ignored;  // The failed write is the error to report.
    std::filesystem::remove(partial, ignored);
    throw;
  }
  rename_durably(partial, path);
}

}  // namespace trainer
