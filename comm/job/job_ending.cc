// Ends a failed job: one rank says why, and every rank exits in bounded time whatever its threads do.
#include <fmt/format.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <future>
#include <thread>

#include "comm/job/control_channel.h"
#include "comm/job/job.h"
#include "comm/job/monitor.h"
#include "core/io/host.h"

namespace trainer {
namespace {

using std::chrono::seconds;

// Rank 0 gets this long to run into an error that another rank met first.
constexpr seconds kTimeForSameError(2);
constexpr seconds kTimeForFarewell(2);  // The other ranks get this long to hear that they must exit.
constexpr seconds kTimeForRootCause(5);
constexpr seconds kTimeForAnswer(15);  // Rank 0 counts as frozen if it takes longer to answer a failure.
// The deputy gets this long to report, before a launcher sees an exit and kills it.
constexpr seconds kTimeForDeputy(1);
constexpr seconds kTimeToPrint(1);
constexpr seconds kTimeToRecord(4);
constexpr seconds kTimeToAbort(4);
constexpr size_t kLongestError = 1 << 16;

// A stuck terminal, disk or GPU may be the very cause of the failure. `work` is then left behind.
void run_for_at_most(seconds limit, const std::function<void()>& work) {
  std::packaged_task<void()> task(work);
  const std::future<void> done = task.get_future();
  try {
    std::thread(std::move(task)).detach();
    done.wait_for(limit);
  } catch (const std::system_error&) {
    work();  // No thread could be started.
  }
}

void flush_output() {
  run_for_at_most(kTimeToPrint, [] { std::fflush(stdout); });
}

void print_error(const std::string& message) {
  flush_output();
  run_for_at_most(kTimeToPrint,
                  [line = fmt::format("error: {}\n", message)] { std::fputs(line.c_str(), stderr); });
}

std::string status_message(MessageKind kind, int status, const std::string& text = "") {
  return encode_message(kind, static_cast<char>(status) + text);
}

}  // namespace

void Job::fail(ExitStatus status, const std::string& message) {
  const std::string error = message.substr(0, kLongestError);
  if (is_leader()) {
    {
      const std::scoped_lock lock(mutex_);
      own_error_ = error;
    }
    claim_ending();
    report_and_exit(status, error);
  }
  if (!finished_) {
    // Rank 0 picks the job's first error, and its answer ends this process.
    const Deadline deadline = deadline_in(kTimeForAnswer);
    monitor_->beat_to(channel_->peers().front());
    channel_->send_to_all(status_message(MessageKind::kFailure, static_cast<int>(status), error), deadline);
    std::this_thread::sleep_until(deadline);
  }
  claim_ending();
  report_and_exit(status, blame({rank(), host_name(), heartbeat_.read()}, error));
}

void Job::on_failure(FailureHook hook) {
  const std::scoped_lock lock(hook_mutex_);
  hook_ = std::move(hook);
}

void Job::on_abort(std::function<void()> abort) {
  const std::scoped_lock lock(mutex_);
  abort_ = std::move(abort);
}

void Job::wait_for_root_cause() const {
  if (size() > 1 && !finished_) std::this_thread::sleep_for(kTimeForRootCause);
}

void Job::on_alarm(const Peer& peer, const std::optional<Message>& message) {
  claim_ending();
  if (!message || message->body.empty()) on_death(peer);
  const auto status = static_cast<uint8_t>(message->body.front());
  if (message->kind == MessageKind::kExit) exit_all(status);
  const std::string error = message->body.substr(1);
  report_and_exit(static_cast<ExitStatus>(status),
                  leader_fails_too(error) ? error : blame(monitor_->state_of(peer), error));
}

void Job::on_tick() {
  monitor_->tick();
  if (const Peer* peer = monitor_->silent_peer()) on_silence(*peer);
  std::optional<std::string> error = monitor_->stall();
  if (monitor_->orphaned()) error = fmt::format("the launcher, {}, has died", launch_.launcher);
  if (!error) return;
  if (is_leader()) {
    claim_ending();
    report_and_exit(ExitStatus::kFailed, *error);
  }
  // This cannot call fail(), which blocks, because this thread has to hear the answer.
  channel_->send_to_all(status_message(MessageKind::kFailure, static_cast<int>(ExitStatus::kFailed), *error),
                        deadline_in(kTimeForFarewell));
}

void Job::on_death(const Peer& peer) {
  const std::string message =
      blame(monitor_->state_of(peer),
            "the process died; look for a crash or an out-of-memory kill in that host's log");
  const bool our_launcher_tells = launch_.self_launched() && launch_.shares_launcher_with(peer.rank);
  if (!our_launcher_tells && (is_leader() || rank() == deputy_)) print_error(message);
  run_failure_hook(ExitStatus::kFailed, message);
  exit_all(launch_.self_launched() ? kPeerLostStatus : static_cast<int>(ExitStatus::kFailed));
}

void Job::on_silence(const Peer& peer) {
  claim_ending();
  const std::string message = blame(
      monitor_->state_of(peer),
      fmt::format("sent no heartbeat for {:g} s: the process is frozen, or its host or the link to it is "
                  "down; TRAINER_HEARTBEAT_TIMEOUT sets the limit",
                  std::chrono::duration<double>(launch_.timeouts.heartbeat).count()));
  const auto status = static_cast<int>(ExitStatus::kFailed);
  if (is_leader()) report_and_exit(ExitStatus::kFailed, message);
  // If rank 0 comes back, it is to leave without a report of its own.
  peer.connection->send_if_idle(status_message(MessageKind::kExit, status));
  if (rank() == deputy_) {
    print_error(message);
  } else {
    std::this_thread::sleep_for(kTimeForDeputy);
  }
  exit_all(status);
}

// A bad config fails every rank, and should not be blamed on whichever was quickest.
bool Job::leader_fails_too(const std::string& message) {
  const Deadline deadline = deadline_in(kTimeForSameError);
  while (!has_passed(deadline) && !channel_->receiving()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    const std::scoped_lock lock(mutex_);
    if (own_error_) return *own_error_ == message;
  }
  return false;
}

void Job::claim_ending() {
  if (ending_.exchange(true)) await_exit();
  // Launchers terminate the rest as soon as one rank is gone, which would cut the report short.
  std::signal(SIGTERM, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);
}

void Job::await_exit() {
  while (true) ::pause();
}

void Job::run_failure_hook(ExitStatus status, const std::string& message) {
  if (!is_leader()) return;
  run_for_at_most(kTimeToRecord, [this, status, message] {
    const std::scoped_lock lock(hook_mutex_);
    try {
      if (hook_) hook_(status, message);
    } catch (const std::exception& error) {
      if (error.what() != message) {
        std::fputs(fmt::format("warning: the failure was not recorded: {}\n", error.what()).c_str(), stderr);
      }
    }
  });
}

void Job::report_and_exit(ExitStatus status, const std::string& message) {
  print_error(message);
  run_failure_hook(status, message);
  exit_all(static_cast<int>(status));
}

void Job::exit_all(int status) {
  exiting_ = true;
  flush_output();
  const bool takes_leave = is_leader() && !finished_;
  const Deadline deadline = deadline_in(kTimeForFarewell);
  if (takes_leave) channel_->send_to_all(status_message(MessageKind::kExit, status), deadline);
  if (const std::scoped_lock lock(mutex_); abort_) run_for_at_most(kTimeToAbort, abort_);
  // To exit with input unread resets a connection, and may discard what was just sent.
  if (takes_leave) channel_->wait_until_peers_hang_up(deadline);
  ::_exit(status);  // Other threads may be deep in a collective, so no destructor may run.
}

}  // namespace trainer
