#include "comm/job.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <thread>
#include <utility>

#include "comm/control_channel.h"

namespace trainer {
namespace {

using std::chrono::seconds;

constexpr seconds kTimeForSameError(2);  // For rank 0 to run into an error that another rank met first.
constexpr seconds kTimeForFarewell(2);   // For the other ranks to hear that they must exit.
constexpr seconds kTimeForRootCause(5);
constexpr seconds kTimeForVerdict(15);  // For rank 0 to answer a failure, before it counts as frozen.
constexpr size_t kLongestError = 1 << 16;

std::string_view call_name(MessageKind kind) {
  if (kind == MessageKind::kAllGather) return "all_gather";
  if (kind == MessageKind::kBroadcast) return "broadcast";
  return kind == MessageKind::kBarrier ? "barrier" : "finish";
}

std::string from_rank(int rank, const std::string& host, const std::string& message) {
  return fmt::format("rank {} on {}: {}", rank, host, message);
}

void print_error(const std::string& message) {
  std::fflush(stdout);
  std::fputs(fmt::format("error: {}\n", message).c_str(), stderr);
}

}  // namespace

Job::Job(const Launch& launch) : launch_(launch) {
  if (size() == 1) return;
  Meeting meeting = meet(launch);
  channel_ = std::make_unique<ControlChannel>(std::move(meeting.peers));
  if (!meeting.absentees.empty()) fail(ExitStatus::kFailed, meeting.absentees);
  if (meeting.deserter) {
    claim_ending();
    on_death(channel_->peers()[*meeting.deserter]);
  }
  channel_->start_watching(
      [this](const Peer& peer, const std::optional<Message>& message) { on_alarm(peer, message); });
  // Whatever kills rank 0 may take its whole host along.
  const std::vector<std::string> hosts = all_gather(host_name());
  const auto elsewhere =
      std::ranges::find_if(hosts, [&](const std::string& host) { return host != hosts[0]; });
  if (elsewhere != hosts.end()) deputy_ = static_cast<int>(elsewhere - hosts.begin());
}

Job::~Job() {
  if (channel_) channel_->stop_watching();
}

std::vector<std::string> Job::all_gather(const std::string& message) {
  return spread(MessageKind::kAllGather, gather(MessageKind::kAllGather, message), size());
}

std::string Job::broadcast(const std::string& leaders_message) {
  gather(MessageKind::kBroadcast, "");
  return spread(MessageKind::kBroadcast, {leaders_message}, 1).front();
}

void Job::barrier() {
  gather(MessageKind::kBarrier, "");
  spread(MessageKind::kBarrier, {""}, 1);
}

void Job::finish() {
  for (const auto& closer : std::exchange(closers_, {})) closer();
  gather(MessageKind::kFinish, "");
  if (channel_ && is_leader()) channel_->stop_watching();
  spread(MessageKind::kFinish, {""}, 1);
  finished_ = true;
}

std::vector<std::string> Job::gather(MessageKind kind, const std::string& message) {
  ensure(!finished_, "the job was used after it had finished");
  if (!is_leader()) {
    channel_->send_to_all(encode_message(kind, message));
    return {};
  }
  std::vector<std::string> messages{message};
  for (int other = 1; other < size(); ++other) {
    Message received = channel_->receive(other - 1);
    if (received.kind != kind) {
      fail(ExitStatus::kFailed,
           fmt::format(
               "the ranks are out of step: rank 0 called {} and rank {} called {}; do all run the same "
               "program with the same arguments?",
               call_name(kind), other, call_name(received.kind)));
    }
    messages.push_back(std::move(received.body));
  }
  return messages;
}

std::vector<std::string> Job::spread(MessageKind kind, std::vector<std::string> messages, int count) {
  if (!is_leader()) {
    messages.resize(count);
    for (std::string& message : messages) message = channel_->receive(0).body;
  } else if (channel_) {
    std::string encoded;
    for (const std::string& message : messages) encoded += encode_message(kind, message);
    channel_->send_to_all(encoded);
  }
  return messages;
}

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
    const Deadline deadline = deadline_in(kTimeForVerdict);
    channel_->send_to_all(encode_message(MessageKind::kFailure, static_cast<char>(status) + error), deadline);
    std::this_thread::sleep_until(deadline);
  }
  claim_ending();
  report_and_exit(status, from_rank(rank(), host_name(), error));
}

void Job::on_failure(FailureHook hook) {
  const std::scoped_lock lock(mutex_);
  hook_ = std::move(hook);
}

void Job::wait_for_root_cause() const {
  if (channel_ && !finished_) std::this_thread::sleep_for(kTimeForRootCause);
}

void Job::on_alarm(const Peer& peer, const std::optional<Message>& message) {
  claim_ending();
  if (!message || message->body.empty()) on_death(peer);
  const auto status = static_cast<uint8_t>(message->body.front());
  if (message->kind == MessageKind::kExit) exit_all(status);
  const std::string error = message->body.substr(1);
  report_and_exit(static_cast<ExitStatus>(status),
                  leader_fails_too(error) ? error : from_rank(peer.rank, peer.host, error));
}

void Job::on_death(const Peer& peer) {
  const std::string message = from_rank(
      peer.rank, peer.host, "the process died; look for a crash or an out-of-memory kill in that host's log");
  if (!launch_.self_launched() && (is_leader() || rank() == deputy_)) print_error(message);
  run_failure_hook(ExitStatus::kFailed, message);
  exit_all(launch_.self_launched() ? kPeerLostStatus : static_cast<int>(ExitStatus::kFailed));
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
  if (ending_.exchange(true)) {
    while (true) ::pause();
  }
  // Launchers terminate the rest as soon as one rank is gone, which would cut the report short.
  std::signal(SIGTERM, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);
}

void Job::run_failure_hook(ExitStatus status, const std::string& message) {
  const std::scoped_lock lock(mutex_);
  try {
    if (is_leader() && hook_) hook_(status, message);
  } catch (const std::exception& error) {
    if (error.what() != message) {
      std::fputs(fmt::format("warning: the failure was not recorded: {}\n", error.what()).c_str(), stderr);
    }
  }
}

void Job::report_and_exit(ExitStatus status, const std::string& message) {
  print_error(message);
  run_failure_hook(status, message);
  exit_all(static_cast<int>(status));
}

void Job::exit_all(int status) {
  std::fflush(stdout);
  if (is_leader() && channel_ && !finished_) {
    const Deadline deadline = deadline_in(kTimeForFarewell);
    channel_->send_to_all(encode_message(MessageKind::kExit, std::string(1, static_cast<char>(status))),
                          deadline);
    // To exit with input unread resets a connection, and may discard what was just sent.
    channel_->wait_until_peers_hang_up(deadline);
  }
  ::_exit(status);  // Other threads may be deep in a collective, so no destructor may run.
}

}  // namespace trainer
