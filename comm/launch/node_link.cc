#include "comm/launch/node_link.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "core/error.h"
#include "core/text.h"

namespace trainer {
namespace {

constexpr std::chrono::seconds kTimeToSend(2);
// This is enough for the other nodes to hear of a failure through node 0, and to kill ranks that do not
// follow.
constexpr std::chrono::seconds kTimeToVote(20);
constexpr size_t kLongestNote = 4096;

Launch as_launch(const LaunchOptions& options) {
  // A Slurm allocation tells jobs apart even without a token.
  Launch launch{.rank = options.node_rank,
                .world_size = options.nodes,
                .job_id = "nodes " + process_environment("SLURM_JOB_ID").value_or(""),
                .rendezvous = {RendezvousPoint::Kind::kPort, options.master_address, options.master_port}};
  launch.rendezvous.member = "node";
  return with_settings(launch);
}

Message expect_message(const Peer& node, Deadline deadline) {
  std::optional<Message> message = node.connection->await(kLongestNote, deadline);
  if (!message) {
    throw Error(fmt::format("lost node {} on {} before the job began; see its output", node.rank, node.host));
  }
  return std::move(*message);
}

}  // namespace

NodeLink::NodeLink(const LaunchOptions& options, int count, int attempt)
    : leads_(options.node_rank == 0), assignment_{.attempt = attempt} {
  if (options.nodes == 1) {
    assign_ranks(RendezvousPoint().host, count, kNoDeadline);
    return;
  }
  const Launch launch = as_launch(options);
  Rendezvous rendezvous = join_rendezvous(launch);
  nodes_.reserve(rendezvous.peers.size());
  for (Peer& peer : rendezvous.peers) nodes_.push_back({std::move(peer)});
  if (rendezvous.lost_peer) {
    const Node& node = nodes_[*rendezvous.lost_peer];
    rendezvous.join_error =
        fmt::format("node {} on {} left before all nodes had joined", node.rank, node.host);
  }
  if (!rendezvous.join_error.empty()) {
    send_to_all(MessageKind::kExit, rendezvous.join_error.substr(0, kLongestNote));
    throw Error(rendezvous.join_error);
  }
  const Deadline deadline = deadline_in(launch.rendezvous.timeout + kTimeToVote);
  if (leads_) {
    assign_ranks(options.master_address, count, deadline);
  } else {
    receive_assignment(count, deadline);
  }
}

void NodeLink::assign_ranks(const std::string& host, int count, Deadline deadline) {
  listener_ = listen_on_port(host, 0);
  assignment_ = {assignment_.attempt, 0, count, port_of(listener_), random_id()};
  std::vector<int> first_ranks;
  first_ranks.reserve(nodes_.size());
  for (const Node& node : nodes_) {
    const int64_t ranks = parse_integer(expect_message(node, deadline).body).value_or(0);
    if (ranks < 1 || ranks > kMostRanks - assignment_.world_size) {
      throw Error(fmt::format("node {} on {} offers {} ranks", node.rank, node.host, ranks));
    }
    first_ranks.push_back(assignment_.world_size);
    assignment_.world_size += static_cast<int>(ranks);
  }
  for (size_t index = 0; index < nodes_.size(); ++index) {
    const std::string assignment = fmt::format("{} {} {} {} {}", assignment_.attempt, first_ranks[index],
                                               assignment_.world_size, assignment_.port, assignment_.job_id);
    nodes_[index].connection->send(encode_message(MessageKind::kBroadcast, assignment), deadline);
  }
}

void NodeLink::receive_assignment(int count, Deadline deadline) {
  send_to_all(MessageKind::kAllGather, std::to_string(count));
  const Message answer = expect_message(nodes_.front(), deadline);
  if (answer.kind == MessageKind::kExit) throw Error(answer.body);
  std::istringstream fields(answer.body);
  fields >> assignment_.attempt >> assignment_.first_rank >> assignment_.world_size >> assignment_.port >>
      assignment_.job_id;
  if (!fields) throw Error("node 0 speaks another protocol; run the same program on every host");
}

void NodeLink::send_to_all(MessageKind kind, const std::string& body) {
  const Deadline deadline = deadline_in(kTimeToSend);
  for (const Node& node : nodes_) node.connection->send(encode_message(kind, body), deadline);
}

std::vector<pollfd> NodeLink::watched() const {
  std::vector<pollfd> open;
  for (const Node& node : nodes_) {
    if (!node.connection->closed()) open.push_back({node.connection->socket().get(), POLLIN});
  }
  return open;
}

void NodeLink::listen() {
  for (Node& node : nodes_) {
    while (const std::optional<Message> message = node.connection->receive(kLongestNote)) {
      const auto value = static_cast<int>(parse_integer(message->body).value_or(0));
      if (message->kind == MessageKind::kExit) node.status = value;
      if (message->kind == MessageKind::kFinish) node.wants_restart = value != 0;
    }
    if (node.connection->closed() && !node.status) node.status = static_cast<int>(ExitStatus::kFailed);
  }
}

std::optional<int> NodeLink::failure() {
  listen();
  const auto failed =
      std::ranges::find_if(nodes_, [](const Node& node) { return is_failure(node.status.value_or(0)); });
  return failed != nodes_.end() ? failed->status : std::nullopt;
}

// A node that does not answer has no say: its link may come back, or a new launcher take its place.
bool NodeLink::conclude(int status, bool wants_restart) {
  const auto refuses = [](const Node& node) { return node.wants_restart == false; };
  const auto undecided = [](const Node& node) { return !node.wants_restart && !node.connection->closed(); };
  send_to_all(MessageKind::kExit, std::to_string(status));
  if (!leads_) send_to_all(MessageKind::kFinish, wants_restart ? "1" : "0");
  for (const Deadline deadline = deadline_in(kTimeToVote);;) {
    listen();
    wants_restart = wants_restart && std::ranges::none_of(nodes_, refuses);
    std::vector<pollfd> open = watched();
    if (!wants_restart || std::ranges::none_of(nodes_, undecided) || !wait_for_events(open, deadline)) break;
  }
  if (leads_) send_to_all(MessageKind::kFinish, wants_restart ? "1" : "0");
  return wants_restart;
}

}  // namespace trainer
