#include "comm/health/heartbeat.h"

#include <fmt/format.h>
#include <sys/resource.h>

#include <fstream>
#include <sstream>
#include <utility>

namespace trainer {
namespace {

// This is well above what libraries' idle threads, and the measurement itself, move between two heartbeats.
constexpr int64_t kNoticeableBytes = int64_t{16} * 1024;

std::atomic<int64_t> advances = 0;

// Returns the bytes moved through files, pipes and mappings, but not sockets. It is 0 where the kernel keeps
// no account.
int64_t bytes_moved() {
  std::ifstream account("/proc/self/io");
  int64_t total = 0;
  int64_t bytes = 0;
  for (std::string name; account >> name >> bytes;) {
    if (name == "rchar:" || name == "wchar:" || name == "read_bytes:" || name == "write_bytes:")
      total += bytes;
  }
  return total;
}

int64_t peak_memory() {
  rusage usage{};
  return ::getrusage(RUSAGE_SELF, &usage) == 0 ? int64_t{usage.ru_maxrss} * 1024 : 0;
}

}  // namespace

void report_progress() { advances.fetch_add(1, std::memory_order_relaxed); }

std::string Heartbeat::encode() const {
  std::string text = fmt::format("{}\n{} {}", phase, static_cast<int>(wait), advances);
  for (const Count& count : counts) text += fmt::format(" {} {}", count.first_member, count.collectives);
  return text;
}

std::optional<Heartbeat> Heartbeat::decode(std::string_view text) {
  std::istringstream fields{std::string(text)};
  Heartbeat beat;
  int wait = 0;
  if (!(std::getline(fields, beat.phase) >> wait >> beat.advances)) return std::nullopt;
  if (wait < 0 || wait > static_cast<int>(Wait::kMessage)) return std::nullopt;
  beat.wait = static_cast<Wait>(wait);
  for (Count count; fields >> count.first_member >> count.collectives;) beat.counts.push_back(count);
  return beat;
}

std::string Heartbeat::describe() const {
  int64_t total = 0;
  for (const Count& count : counts) total += count.collectives;
  return total == 0 ? "phase: " + phase : fmt::format("phase: {}, collective {}", phase, total);
}

HeartbeatTracker::Waiting::~Waiting() {
  --count_;
  report_progress();
}

bool HeartbeatTracker::set_phase(const char* phase) {
  report_progress();
  const std::scoped_lock lock(mutex_);
  if (state_.phase == phase) return false;
  state_.phase = phase;
  return true;
}

int HeartbeatTracker::add_group(int first_member) {
  const std::scoped_lock lock(mutex_);
  state_.counts.push_back({first_member});
  return static_cast<int>(state_.counts.size()) - 1;
}

void HeartbeatTracker::count_collective(int group) {
  report_progress();
  const std::scoped_lock lock(mutex_);
  ++state_.counts.at(group).collectives;
}

// Processor time would be no evidence: a wait for a hung GPU spins.
void HeartbeatTracker::sense_activity() {
  const int64_t moved = bytes_moved();
  const int64_t memory = peak_memory();
  const std::scoped_lock lock(mutex_);
  const int64_t change =
      moved - std::exchange(bytes_moved_, moved) + memory - std::exchange(peak_memory_, memory);
  if (change >= kNoticeableBytes) report_progress();
}

Heartbeat HeartbeatTracker::read() {
  const std::scoped_lock lock(mutex_);
  state_.advances = advances;
  state_.wait = Wait::kNone;
  for (const Wait wait : {Wait::kMessage, Wait::kCollective}) {
    if (waits_.at(static_cast<size_t>(wait)) > 0) state_.wait = wait;
  }
  return state_;
}

}  // namespace trainer
