#include "trainer/loop/requests.h"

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
// A look costs a round trip on a network file system.
constexpr std::chrono::milliseconds kTimeBetweenLooks(100);

double seconds_since(Requests::Clock::time_point time) {
  return std::chrono::duration<double>(Requests::Clock::now() - time).count();
}

}  // namespace

Requests::Requests(Job& job, const Config& config, RunStore& store, Clock::time_point start)
    : job_(job), config_(config), store_(store), folder_(config.run.dir), start_(start) {}

Votes Requests::vote() {
  step_start_ = Clock::now();
  step_seconds_ = step_seconds_.value_or(0);
  return own_wishes();
}

void Requests::count(const Votes& sum) {
  step_seconds_ = seconds_since(step_start_);
  take(sum);
}

void Requests::confer() {
  std::string marks;
  for (const double wish : own_wishes()) marks += wish > 0 ? '1' : '0';
  Votes sum{};
  for (const std::string& ranks_marks : job_.all_gather(marks)) {
    for (size_t i = 0; i < sum.size(); ++i) sum[i] += ranks_marks.at(i) - '0';
  }
  take(sum);
}

Votes Requests::own_wishes() {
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
    std::error_code ignored;  // There will be another look.
    votes[kSaveFile] = std::filesystem::exists(folder_ / kSaveName, ignored);
    votes[kStopFile] = std::filesystem::exists(folder_ / kStopName, ignored);
    if (store_.is_lost()) votes[kSave] = 1;
    next_look_ = Clock::now() + kTimeBetweenLooks;
  }
  return votes;
}

bool Requests::time_is_up() {
  const auto& limit = config_.trainer.max_time;
  if (!limit) return false;
  if (step_seconds_) {
    // The next chance comes after this step and ends after the next, and a save may then still be under way.
    return seconds_since(start_) + 2 * *step_seconds_ + 2 * store_.save_seconds() >= limit->seconds;
  }
  // A validation cannot be resumed halfway, so to stop the one that comes first would repeat for ever.
  if (seconds_since(start_) >= limit->seconds && !std::exchange(warned_of_overrun_, true)) {
    warn(
        "trainer.max_time is up, but this attempt has not advanced the run yet, and goes on until it has; if "
        "a validation takes so long, raise trainer.max_time or set trainer.limit_val_batches");
  }
  return false;
}

void Requests::take(const Votes& sum) {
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

void Requests::on_save() {
  wants_save_ = false;
  last_save_ = Clock::now();
}

void Requests::on_end() {
  if (save_file_seen_) remove_file(kSaveName);
  if (stop_file_seen_) remove_file(kStopName);
}

void Requests::remove_file(const char* name) const {
  std::error_code error;
  if (job_.is_leader()) std::filesystem::remove(folder_ / name, error);
  if (error) warn(fmt::format("{}: cannot remove: {}", (folder_ / name).string(), error.message()));
}

}  // namespace trainer
