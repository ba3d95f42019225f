// Joins the built-in launchers of a job's hosts for one attempt: they number the ranks together, tell each
// other how theirs ended, and agree on a restart.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "comm/launch/rendezvous.h"
#include "core/immovable.h"

namespace trainer {

// Node 0 decides this for every node.
struct RankAssignment {
  int attempt = 0;     // Attempts are counted from 0.
  int first_rank = 0;  // This node's ranks start here.
  int world_size = 0;
  int port = 0;  // Rank 0 listens on this port.
  std::string job_id;
};

// With one node there is nobody to talk to, and every call returns at once.
class NodeLink : public Immovable {
 public:
  // Waits for the other nodes, and throws if they do not come. This one has `count` ranks.
  NodeLink(const LaunchOptions& options, int count, int attempt);

  const RankAssignment& assignment() const { return assignment_; }
  // On node 0, returns the socket on which rank 0 is to listen. Rank 0 inherits it, so no other program can
  // take the port.
  FileDescriptor take_listener() { return std::move(listener_); }

  // Returns the connections on which a message may still come.
  std::vector<pollfd> watched() const;
  // Returns the status of another node that is known to have failed or vanished. It never blocks.
  std::optional<int> failure();
  // Tells the others how this node's ranks ended. Returns whether all that answer want to start again.
  bool conclude(int status, bool wants_restart);

 private:
  struct Node : Peer {
    std::optional<int> status;
    std::optional<bool> wants_restart;
  };

  void assign_ranks(const std::string& host, int count, Deadline deadline);
  void receive_assignment(int count, Deadline deadline);
  void send_to_all(MessageKind kind, const std::string& body);
  void listen();

  bool leads_;
  std::vector<Node> nodes_;
  RankAssignment assignment_;
  FileDescriptor listener_;
};

}  // namespace trainer
