#include "core/io/backward_reader.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "core/error.h"

namespace trainer {
namespace {

constexpr int64_t kBlockBytes = 1 << 18;

}  // namespace

// Without O_NONBLOCK, opening a named pipe would block.
BackwardReader::BackwardReader(std::filesystem::path path)
    : path_(std::move(path)), file_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status{};
  if (!file_.valid() || ::fstat(file_.get(), &status) != 0) fail(system_error_text());
  if (!S_ISREG(status.st_mode)) fail("it is not a regular file");
  offset_ = status.st_size;
}

std::string BackwardReader::previous_lines() {
  for (int64_t size = kBlockBytes; size < offset_; size *= 2) {
    std::string text = read(offset_ - size, offset_);
    if (const size_t newline = text.find('\n'); newline < text.size() - 1) {
      text.erase(0, newline + 1);
      offset_ -= std::ssize(text);
      return text;
    }
  }
  return read(0, std::exchange(offset_, 0));
}

std::string BackwardReader::read(int64_t begin, int64_t end) const {
  std::string text(end - begin, '\0');
  for (int64_t done = 0; done < std::ssize(text);) {
    const ssize_t count = ::pread(file_.get(), text.data() + done, text.size() - done, begin + done);
    if (count == 0) fail("it was cut short while it was being read");
    if (count < 0 && errno != EINTR) fail(system_error_text());
    done += std::max<ssize_t>(count, 0);
  }
  return text;
}

void BackwardReader::fail(const std::string& cause) const {
  throw InputError(fmt::format("{}: cannot read: {}", path_.string(), cause));
}

std::string_view take_last_line(std::string_view& lines) {
  const size_t newline = lines.substr(0, lines.size() - 1).rfind('\n');
  const std::string_view line = lines.substr(newline == std::string_view::npos ? 0 : newline + 1);
  lines.remove_suffix(line.size());
  return line;
}

}  // namespace trainer
