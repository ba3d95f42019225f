#include "trainer/hub/progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>
#include <utility>

#include "comm/health/heartbeat.h"
#include "comm/launch/stop_signals.h"
#include "core/error.h"
#include "core/text.h"

namespace trainer::hub {
namespace {

using Seconds = std::chrono::duration<double>;

// A terminal's line is redrawn in place. A log gets whole lines, and so fewer.
constexpr Seconds kTerminalPeriod(0.2);
constexpr Seconds kLogPeriod(10);
constexpr const char* kClearLine = "\r\033[K";

bool is_on_terminal() { return ::isatty(STDERR_FILENO) == 1; }

std::string rate_text(int64_t bytes, Seconds elapsed) {
  return byte_size(static_cast<int64_t>(static_cast<double>(bytes) / elapsed.count())) + "/s";
}

}  // namespace

void tell(const std::string& line) {
  std::fputs(fmt::format("{}{}\n", is_on_terminal() ? kClearLine : "", line).c_str(), stderr);
}

void keep_alive() {
  report_progress();
  if (stop_signal() != 0) {
    throw Error("stopped by a signal while downloading; run the same command again to go on",
                ExitStatus::kStopped);
  }
}

ProgressMeter::ProgressMeter(std::string name, int64_t total_bytes)
    : name_(std::move(name)), total_bytes_(total_bytes), on_terminal_(is_on_terminal()) {}

ProgressMeter::~ProgressMeter() {
  if (on_terminal_) std::fputs(kClearLine, stderr);
}

void ProgressMeter::add_found(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  found_ += bytes;
}

void ProgressMeter::add_received(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  received_ += bytes;
  const Clock::time_point now = Clock::now();
  if (now - shown_at_ < (on_terminal_ ? kTerminalPeriod : kLogPeriod)) return;
  shown_at_ = now;
  const int64_t done = found_ + received_;
  const std::string line = fmt::format(
      "  {:.0f}%  {} of {}  {}", 100 * static_cast<double>(done) / static_cast<double>(total_bytes_),
      byte_size(done), byte_size(total_bytes_), rate_text(received_, now - start_));
  std::fputs((on_terminal_ ? kClearLine + line : line + "\n").c_str(), stderr);
}

void ProgressMeter::finish() {
  const std::scoped_lock lock(mutex_);
  const Seconds elapsed = Clock::now() - start_;
  // The line that announced a quick download says enough.
  if (received_ == 0 || elapsed < Seconds(1)) return;
  tell(fmt::format("downloaded {} of {} in {:.0f} s, {}", byte_size(received_), name_, elapsed.count(),
                   rate_text(received_, elapsed)));
}

}  // namespace trainer::hub
