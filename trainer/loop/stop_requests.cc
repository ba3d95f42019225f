#include "trainer/loop/stop_requests.h"

#include <fmt/format.h>

#include <csignal>
#include <utility>

#include "comm/launch/stop_signals.h"
#include "trainer/metrics/console.h"

namespace trainer {
namespace {

enum Vote : size_t { kWriting, kSave, kSaveFile, kStopFile, kMaxTime, kSigterm, kSigint, kSigusr1 };

constexpr const char* kSaveName = "SAVE";
constexpr const char* kStopName = "STOP";
// Checking for a file costs a round trip on a network file system.
constexpr std::chrono::milliseconds kTimeBetweenLooks(100);

double seconds_since(StopRequests::Clock::time_point time) {
  return std::chrono::duration<double>(StopRequests::Clock::now() - time).count();
}

}  // namespace

StopRequests::StopRequests(Job& job, const Config& config, RunStore& store, Clock::time_point start)
    : job_(job), config_(config), store_(store), folder_(config.run.dir), start_(start) {}

Votes StopRequests::vote() {
  step_start_ = Clock::now();
  step_seconds_ = step_seconds_.value_or(0);
  return own_votes();
}

void StopRequests::count(const Votes& sum) {
  step_seconds_ = seconds_since(step_start_);
  take(sum);
}

void StopRequests::poll() {
  Votes sum{};
  for (const Votes& votes : job_.all_gather(own_votes())) {
    for (size_t i = 0; i < sum.size(); ++i) sum[i] += votes[i];
  }
  take(sum);
}

Votes StopRequests::own_votes() {
  Votes votes{};
  votes[kWriting] = store_.is_writing();
  const int signal = stop_signal();
  votes[kSigterm] = signal == SIGTERM;
  votes[kSigint] = signal == SIGINT;
  votes[kSigusr1] = signal == SIGUSR1;
  if (!job_.is_leader()) return votes;

  const double minutes = config_.checkpoint.every_minutes;
  votes[kSave] = minutes > 0 && seconds_since(last_save_) >= 60 * minutes;
  votes[kMaxTime] = time_is_up();
  if (Clock::now() >= next_look_) {
    std::error_code ignored;  // The files are checked again soon.
    votes[kSaveFile] = std::filesystem::exists(folder_ / kSaveName, ignored);
    votes[kStopFile] = std::filesystem::exists(folder_ / kStopName, ignored);
    if (store_.is_lost()) votes[kSave] = 1;
    next_look_ = Clock::now() + kTimeBetweenLooks;
  }
  return votes;
}

bool StopRequests::time_is_up() {
  const auto& limit = config_.trainer.max_time;
  if (!limit) return false;
  if (step_seconds_) {
    // If the run does not stop after this step, it can stop only after the next one. A save may then still be
    // under way, and the final save follows it.
    return seconds_since(start_) + 2 * *step_seconds_ + 2 * store_.save_seconds() >= limit->seconds;
  }
  // A validation cannot be resumed halfway. If a session stopped during the validation that it began with,
  // every later session would do the same.
  if (seconds_since(start_) >= limit->seconds && !std::exchange(warned_of_overrun_, true)) {
    warn(
        "trainer.max_time is up, but this attempt has not advanced the run yet, and goes on until it has; if "
        "a validation takes so long, raise trainer.max_time or set trainer.limit_val_batches");
  }
  return false;
}

void StopRequests::take(const Votes& sum) {
  if (sum[kWriting] == 0) store_.confirm();
  if (!save_file_seen_ && sum[kSaveFile] > 0) {
    save_file_seen_ = true;
    wants_save_ = true;
  } else if (save_file_seen_ && !wants_save_ && sum[kWriting] == 0) {
    store_.finish();  // Whoever waits for the file to go can rely on the checkpoint.
    remove_file(kSaveName);
    save_file_seen_ = false;
  }
  if (sum[kSave] > 0) wants_save_ = true;
  if (sum[kStopFile] > 0) stop_file_seen_ = true;
  if (stop_reason_) return;
  if (sum[kMaxTime] > 0) stop_reason_ = "trainer.max_time is nearly up";
  if (sum[kStopFile] > 0) stop_reason_ = "found the file STOP";
  if (sum[kSigusr1] > 0) stop_reason_ = "received SIGUSR1";
  if (sum[kSigint] > 0) stop_reason_ = "received SIGINT";
  if (sum[kSigterm] > 0) stop_reason_ = "received SIGTERM";
}

void StopRequests::on_save() {
  wants_save_ = false;
  last_save_ = Clock::now();
}

void StopRequests::on_end() {
  if (save_file_seen_) remove_file(kSaveName);
  if (stop_file_seen_) remove_file(kStopName);
}

void StopRequests::remove_file(const char* name) const {
  std::error_code error;
  if (job_.is_leader()) std::filesystem::remove(folder_ / name, error);
  if (error) warn(fmt::format("{}: cannot remove: {}", (folder_ / name).string(), error.message()));
}

}  // namespace trainer
