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
  std::vector<Peer> peers;          // In rank order: rank 0 has the others, and they have rank 0.
  std::string join_error;           // On rank 0, an error that lists the ranks that did not come in time.
  std::optional<size_t> lost_peer;  // On rank 0, a peer that died while others were still to come.
  std::optional<Timeouts> leaders_timeouts;  // On the others: those that hold for the whole job.
};

// Rank 0 returns once all ranks have joined, one has left again, or the time is up.
// Another rank returns once rank 0 has welcomed it, and throws if that does not happen in time.
Rendezvous join_rendezvous(const Launch& launch);

// An id that no other job or attempt has.
std::string random_id();

}  // namespace trainer
