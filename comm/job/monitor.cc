#include "comm/job/monitor.h"

#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <utility>

#include "core/io/host.h"

namespace trainer {
namespace {

using std::chrono::milliseconds;

constexpr int kBeatsPerTimeout = 10;

milliseconds period_for(const Timeouts& timeouts) {
  milliseconds period(1000);
  for (const milliseconds timeout : {timeouts.heartbeat, timeouts.stall}) {
    if (timeout.count() > 0) period = std::min(period, timeout / kBeatsPerTimeout);
  }
  return std::max(period, milliseconds(1));
}

void update(RankState& state, Heartbeat heartbeat) {
  if (heartbeat.advances != state.heartbeat.advances) state.idle = {};
  state.heartbeat = std::move(heartbeat);
}

}  // namespace

Monitor::Monitor(const Launch& launch, HeartbeatTracker& heartbeat, const std::vector<Peer>& peers)
    : launch_(launch),
      heartbeat_(heartbeat),
      peers_(peers),
      period_(period_for(launch.timeouts)),
      parent_(::getppid()) {
  watched_[launch.rank].state = {launch.rank, host_name()};
  for (const Peer& peer : peers) {
    // Rank 0 starts to beat only when all have joined.
    const Seconds head_start = peer.rank == 0 ? launch.rendezvous.timeout : milliseconds(0);
    watched_[peer.rank] = {{peer.rank, peer.host}, -head_start, peer.connection->bytes_received()};
  }
}

void Monitor::start_beating() {
  sender_ = std::jthread([this](const std::stop_token& stop) {
    std::mutex mutex;
    std::condition_variable_any stopped;
    for (std::unique_lock lock(mutex); !stop.stop_requested();) {
      const std::string beat = encode_message(MessageKind::kHeartbeat, heartbeat_.read().encode());
      for (const Peer& peer : peers_) peer.connection->send_if_idle(beat);
      stopped.wait_for(lock, stop, period_, [] { return false; });
    }
  });
}

void Monitor::beat_to(const Peer& peer) {
  peer.connection->send_if_idle(encode_message(MessageKind::kHeartbeat, heartbeat_.read().encode()));
}

void Monitor::hear(const Peer& peer, const std::string& heartbeat) {
  Watched& watched = watched_.at(peer.rank);
  watched.silence = {};
  if (std::optional<Heartbeat> decoded = Heartbeat::decode(heartbeat))
    update(watched.state, std::move(*decoded));
}

void Monitor::tick() {
  // Time in which this process did not run either, as when the whole job was suspended, is held against
  // nobody.
  const auto now = std::chrono::steady_clock::now();
  const Seconds elapsed = std::min<Seconds>(now - std::exchange(last_tick_, now), 2 * period_);
  for (auto& [rank, watched] : watched_) {
    watched.state.idle += elapsed;
    watched.silence += elapsed;
  }
  for (const Peer& peer : peers_) {
    // A long message keeps heartbeats waiting, but is as good a sign of life.
    Watched& watched = watched_.at(peer.rank);
    const uint64_t bytes = peer.connection->bytes_received();
    if (std::exchange(watched.bytes_received, bytes) != bytes) watched.silence = {};
  }
  heartbeat_.sense_activity();
  update(watched_.at(launch_.rank).state, heartbeat_.read());
}

const Peer* Monitor::silent_peer() const {
  const milliseconds timeout = launch_.timeouts.heartbeat;
  const auto silent = std::ranges::find_if(peers_, [&](const Peer& peer) {
    return timeout.count() > 0 && watched_.at(peer.rank).silence > timeout;
  });
  return silent != peers_.end() ? &*silent : nullptr;
}

std::optional<std::string> Monitor::stall() const {
  const milliseconds timeout = launch_.timeouts.stall;
  const auto advancing = [&](const auto& entry) { return entry.second.state.idle <= timeout; };
  if (launch_.rank != 0 || timeout.count() == 0 || std::ranges::any_of(watched_, advancing))
    return std::nullopt;
  std::vector<RankState> ranks;
  ranks.reserve(watched_.size());
  for (const auto& [rank, watched] : watched_) ranks.push_back(watched.state);
  return explain_stall(ranks, timeout);
}

bool Monitor::orphaned() const { return launch_.ends_with_parent && ::getppid() != parent_; }

}  // namespace trainer
