#include "comm/job/job.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "comm/health/phase_board.h"
#include "comm/job/control_channel.h"
#include "comm/job/monitor.h"
#include "core/io/host.h"

namespace trainer {
namespace {

constexpr std::chrono::seconds kTimeToHangUp(2);

std::string_view call_name(MessageKind kind) {
  if (kind == MessageKind::kAllGather) return "all_gather";
  if (kind == MessageKind::kGather) return "gather";
  if (kind == MessageKind::kBroadcast) return "broadcast";
  return kind == MessageKind::kBarrier ? "barrier" : "finish";
}

}  // namespace

Job::Job(const Launch& launch) : launch_(launch) {
  Rendezvous rendezvous = size() > 1 ? join_rendezvous(launch) : Rendezvous();
  launch_.timeouts = rendezvous.leaders_timeouts.value_or(launch.timeouts);
  channel_ = std::make_unique<ControlChannel>(std::move(rendezvous.peers));
  monitor_ = std::make_unique<Monitor>(launch_, heartbeat_, channel_->peers());
  if (!rendezvous.join_error.empty()) fail(ExitStatus::kFailed, rendezvous.join_error);
  if (rendezvous.lost_peer) {
    claim_ending();
    on_death(channel_->peers()[*rendezvous.lost_peer]);
  }
  channel_->start_watching(
      {.alarm = [this](const Peer& peer, const std::optional<Message>& message) { on_alarm(peer, message); },
       .heartbeat = [this](const Peer& peer, const std::string& body) { monitor_->hear(peer, body); },
       .tick = [this] { on_tick(); },
       .period = monitor_->period()});
  if (size() == 1) return;
  monitor_->start_beating();
  choose_deputy();
}

Job::~Job() { channel_->stop_watching(); }

// The deputy is on another host if there is one, since whatever kills rank 0 may take its whole host along.
void Job::choose_deputy() {
  const std::vector<std::string> places = all_gather(
      fmt::format("{} {}", host_name(), launch_.self_launched() && launch_.shares_launcher_with(0)));
  const auto elsewhere =
      std::ranges::find_if(places, [&](const std::string& place) { return place != places[0]; });
  if (elsewhere != places.end()) deputy_ = static_cast<int>(elsewhere - places.begin());
}

// Whoever would report this rank's death learns of a new phase at once.
void Job::set_phase(const char* phase) {
  if (!heartbeat_.set_phase(phase)) return;
  if (launch_.phase_board >= 0) post_phase(launch_.phase_board, launch_.local_rank, phase);
  if (size() > 1 && !finished_) monitor_->beat_to(channel_->peers()[is_leader() ? deputy_ - 1 : 0]);
}

std::vector<std::string> Job::all_gather(const std::string& message) {
  return spread(MessageKind::kAllGather, gather(MessageKind::kAllGather, message), size());
}

std::string Job::broadcast(const std::string& leaders_message) {
  gather(MessageKind::kBroadcast, "");
  return spread(MessageKind::kBroadcast, {leaders_message}, 1).front();
}

std::vector<std::string> Job::gather(const std::string& message) {
  return gather(MessageKind::kGather, message);
}

void Job::barrier() {
  gather(MessageKind::kBarrier, "");
  spread(MessageKind::kBarrier, {""}, 1);
}

void Job::finish() {
  for (const auto& closer : std::exchange(closers_, {})) closer();
  gather(MessageKind::kFinish, "");
  if (is_leader()) channel_->stop_watching();
  spread(MessageKind::kFinish, {""}, 1);
  finished_ = true;
  monitor_->stop_beating();
  channel_->hang_up();
  // To exit with heartbeats unread resets a connection, and may discard what was just sent.
  if (is_leader()) channel_->wait_until_peers_hang_up(deadline_in(kTimeToHangUp));
}

std::vector<std::string> Job::gather(MessageKind kind, const std::string& message) {
  ensure(!finished_, "the job was used after it had finished");
  const HeartbeatTracker::Waiting waiting(heartbeat_, Wait::kMessage);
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
  const HeartbeatTracker::Waiting waiting(heartbeat_, Wait::kMessage);
  if (!is_leader()) {
    messages.resize(count);
    for (std::string& message : messages) message = channel_->receive(0).body;
  } else if (size() > 1) {
    std::string encoded;
    for (const std::string& message : messages) encoded += encode_message(kind, message);
    channel_->send_to_all(encoded);
  }
  if (exiting_) await_exit();  // Nothing may be committed on the strength of an aborted collective.
  return messages;
}

}  // namespace trainer
