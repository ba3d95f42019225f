#include "trainer/metrics/console.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "core/error.h"
#include "core/file.h"

namespace trainer {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto kRedrawInterval = std::chrono::milliseconds(100);

// The bar fills the terminal's last line, so what a library or another rank prints starts on the next one.
struct Screen {
  std::mutex mutex;
  std::string bar;
  Clock::time_point next_redraw;
  std::string failure;  // This is the cause of the first write that failed.

  std::string eraser() const { return bar.empty() ? "" : "\r\033[K"; }
};

Screen& screen() {
  static Screen the_screen;
  return the_screen;
}

void note_failure() {
  if (errno != EPIPE && screen().failure.empty()) screen().failure = system_error_text();
}

void throw_failure() {
  if (screen().failure.empty()) return;
  throw Error(
      fmt::format("standard output: cannot write: {}; what was printed is incomplete, so send it "
                  "elsewhere",
                  screen().failure));
}

void put(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
    note_failure();
}

bool is_terminal() {
  // Open MPI gives each rank a pseudo-terminal, wherever its own output goes.
  if (std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr) return false;
  const char* kind = std::getenv("TERM");
  return ::isatty(STDOUT_FILENO) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

size_t columns() {
  winsize size{};
  return ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

void print_result(std::string_view text) {
  const std::scoped_lock lock(screen().mutex);
  put(text);
  throw_failure();
}

void check_output() {
  const std::scoped_lock lock(screen().mutex);
  // A network file system may report a failed write only when a descriptor of the file is closed.
  if (std::fflush(stdout) != 0 || ::close(::dup(STDOUT_FILENO)) != 0) note_failure();
  throw_failure();
}

void say(const std::string& line) {
  const std::scoped_lock lock(screen().mutex);
  put(screen().eraser() + line + "\n" + screen().bar);
}

void warn(const std::string& message) {
  hide_progress();
  std::fputs(("warning: " + message + "\n").c_str(), stderr);
}

bool wants_progress() {
  static const bool kOnTerminal = is_terminal();
  const std::scoped_lock lock(screen().mutex);
  return kOnTerminal && (screen().bar.empty() || Clock::now() >= screen().next_redraw);
}

void show_progress(double share, const std::vector<std::string>& fields) {
  const std::scoped_lock lock(screen().mutex);
  screen().bar = progress_bar(share, fields, columns());
  screen().next_redraw = Clock::now() + kRedrawInterval;
  put("\r" + screen().bar);
}

void hide_progress() {
  const std::scoped_lock lock(screen().mutex);
  if (!screen().bar.empty()) put(screen().eraser());
  screen().bar.clear();
}

std::string duration_text(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
}

std::string progress_bar(double share, const std::vector<std::string>& fields, size_t columns) {
  // The bar has a fixed length, so that it does not shake as the fields change.
  const size_t length = std::clamp<size_t>(columns / 5, 4, 40);
  std::string bar(static_cast<size_t>(std::clamp(share, 0.0, 1.0) * static_cast<double>(length)), '=');
  if (bar.size() < length) bar += '>';
  std::string line = fmt::format("[{:<{}}] {:3}%", bar, length, static_cast<int>(100 * share));
  for (const std::string& field : fields) {
    if (line.size() + 2 + field.size() > columns) break;
    line += "  " + field;
  }
  line.resize(columns, ' ');
  return line;
}

}  // namespace trainer
