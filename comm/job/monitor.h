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
  // All three must outlive it.
  Monitor(const Launch& launch, HeartbeatTracker& heartbeat, const std::vector<Peer>& peers);

  std::chrono::milliseconds period() const { return period_; }
  // The beats have a thread of their own, so that they go on while a failure is being reported.
  void start_beating();
  void stop_beating() { sender_ = {}; }
  void beat_to(const Peer& peer);

  // The rest is for the thread that watches the connections.
  void hear(const Peer& peer, const std::string& heartbeat);
  // As of its last heartbeat.
  const RankState& state_of(const Peer& peer) const { return watched_.at(peer.rank).state; }
  // Moves the clocks on. Call it once a period.
  void tick();
  // Null unless one has sent nothing for too long.
  const Peer* silent_peer() const;
  // On rank 0, the error if no rank has advanced for too long.
  std::optional<std::string> stall() const;
  // Whether the launcher that started this rank has died.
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
  std::map<int, Watched> watched_;  // By rank, with this one.
  std::chrono::steady_clock::time_point last_tick_ = std::chrono::steady_clock::now();
  std::jthread sender_;  // Last, so that it ends first.
};

}  // namespace trainer
