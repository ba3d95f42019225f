// Connects every rank of a job to rank 0, and keeps other processes out.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "comm/launch/launcher.h"
#include "comm/net/connection.h"

namespace trainer {

struct Peer {
  int rank = 0;
  std::string host;
  std::unique_ptr<Connection> connection;
};

struct Rendezvous {
  // The peers of rank 0 are all other ranks, in order. Their only peer is rank 0.
  std::vector<Peer> peers;
  std::string join_error;  // On rank 0, this error lists the ranks that did not join in time.
  // On rank 0, this is the index of a peer that died while others were still to join.
  std::optional<size_t> lost_peer;
  // The other ranks get the timeouts of rank 0, which hold for the whole job.
  std::optional<Timeouts> leaders_timeouts;
};

// Rank 0 returns once all ranks have joined, one has left again, or the time is up.
// Another rank returns once rank 0 has welcomed it, and throws if that does not happen in time.
Rendezvous join_rendezvous(const Launch& launch);

// Returns an id that no other job or attempt has.
std::string random_id();

}  // namespace trainer
