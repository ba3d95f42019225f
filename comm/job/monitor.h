// Sends this rank's heartbeats, and judges those of its peers.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "comm/health/stall_diagnosis.h"
#include "comm/launch/rendezvous.h"

namespace trainer {

class Monitor : public Immovable {
 public:
  // All three arguments must outlive the monitor.
  Monitor(const Launch& launch, HeartbeatTracker& heartbeat, const std::vector<Peer>& peers);

  std::chrono::milliseconds period() const { return period_; }
  // Heartbeats have a thread of their own, so that they go on while a failure is being reported.
  void start_beating();
  void stop_beating() { sender_ = {}; }
  void beat_to(const Peer& peer);

  // Only the thread that watches the connections may call `hear`, `state_of`, `tick`, `silent_peer`, `stall`
  // and `orphaned`.
  void hear(const Peer& peer, const std::string& heartbeat);
  // Returns the peer's state as of its last heartbeat.
  const RankState& state_of(const Peer& peer) const { return watched_.at(peer.rank).state; }
  // Moves the clocks on. Call it once a period.
  void tick();
  // Returns a peer that has sent nothing for too long, or null.
  const Peer* silent_peer() const;
  // On rank 0, returns an error if no rank has made progress for too long.
  std::optional<std::string> stall() const;
  // Returns whether the launcher that started this rank has died.
  bool orphaned() const;

 private:
  using Seconds = std::chrono::duration<double>;

  struct Watched {
    RankState state;
    Seconds silence{};
    uint64_t bytes_received = 0;
  };

  const Launch& launch_;
  HeartbeatTracker& heartbeat_;
  const std::vector<Peer>& peers_;
  std::chrono::milliseconds period_;
  int parent_;
  std::map<int, Watched> watched_;  // The key is the rank, and this rank is included.
  std::chrono::steady_clock::time_point last_tick_ = std::chrono::steady_clock::now();
  std::jthread sender_;  // It is declared last, so that it ends before the members that it uses.
};

}  // namespace trainer
