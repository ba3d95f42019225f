#include "trainer/metrics/trace_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "core/error.h"
#include "core/json/json.h"

namespace trainer {
namespace {

constexpr std::string_view kOpening = "{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n";
// The file closes with a harmless event, since JSON allows no comma after the last one.
constexpr std::string_view kClosing =
    R"({"ph":"M","name":"process_sort_index","pid":0,"tid":0,"args":{"sort_index":0}}]})"
    "\n";

std::string line_of(const Json& event) { return to_compact_text(event) + ",\n"; }

std::string name_line(const char* kind, int rank, size_t row, std::string_view name) {
  return line_of({{"ph", "M"}, {"name", kind}, {"pid", rank}, {"tid", row}, {"args", {{"name", name}}}});
}

double microseconds(Profiler::Clock::duration time) {
  return std::chrono::duration<double, std::micro>(time).count();
}

}  // namespace

TraceEncoder::TraceEncoder(int rank, const std::string& location, Profiler::Clock::time_point zero)
    : rank_(rank),
      zero_(zero),
      lines_(name_line("process_name", rank, 0, fmt::format("rank {} on {}", rank, location))) {}

std::string TraceEncoder::encode(const std::vector<TimedSpan>& spans) {
  for (const auto& [row, label, start, end] : spans) {
    Json details = Json::object();
    if (label.bytes != Label::kNone) details["bytes"] = label.bytes;
    if (label.micro_batch != Label::kNone) details["micro_batch"] = label.micro_batch;
    const size_t number = row_number(row);
    lines_ += line_of({{"ph", "X"},
                       {"name", label.name()},
                       {"cat", label.action},
                       {"pid", rank_},
                       {"tid", number},
                       {"ts", microseconds(start - zero_)},
                       {"dur", microseconds(end - start)},
                       {"args", details}});
  }
  return std::exchange(lines_, {});
}

// Rows are numbered from 1, because Perfetto takes thread 0 for the kernel's idle task.
size_t TraceEncoder::row_number(std::string_view row) {
  const auto index = static_cast<size_t>(std::ranges::find(rows_, row) - rows_.begin());
  if (index == rows_.size()) {
    rows_.push_back(row);
    lines_ += name_line("thread_name", rank_, index + 1, row);
  }
  return index + 1;
}

TraceFile::TraceFile(std::filesystem::path path) : path_(std::move(path)) {
  if (std::filesystem::exists(path_)) move_aside(path_);
  descriptor_ = FileDescriptor(::open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  if (!descriptor_.valid())
    throw Error(fmt::format("cannot create {}: {}", path_.string(), system_error_text()));
  append(std::string(kOpening));
}

void TraceFile::append(const std::string& lines) {
  if (write_at_end(lines + std::string(kClosing))) {
    size_ += std::ssize(lines);
    return;
  }
  const std::string cause = system_error_text();
  const bool restored =
      ::ftruncate(descriptor_.get(), size_ + std::ssize(kClosing)) == 0 && write_at_end(kClosing);
  throw Error(
      fmt::format("cannot write {}: {}{}", path_.string(), cause, restored ? "" : "; it is left incomplete"));
}

void TraceFile::close() {
  if (::close(descriptor_.release()) != 0)
    throw Error(fmt::format("cannot close {}: {}", path_.string(), system_error_text()));
}

bool TraceFile::write_at_end(std::string_view text) const {
  for (int64_t offset = size_; !text.empty();) {
    const ssize_t written = ::pwrite(descriptor_.get(), text.data(), text.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return false;
    text.remove_prefix(written);
    offset += written;
  }
  return true;
}

}  // namespace trainer
