#include "comm/launch/rendezvous.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <random>
#include <thread>

#include "comm/net/torchrun_store.h"
#include "core/error.h"
#include "core/io/host.h"
#include "core/text.h"

namespace trainer {
namespace {

using Kind = RendezvousPoint::Kind;

constexpr size_t kLongestGreeting = 512;
constexpr size_t kRoomForStrangers = 64;
constexpr std::chrono::milliseconds kLongestPause(500);

// Names the job in greetings, sockets and keys. The number changes with the protocol.
std::string job_name(const Launch& launch) {
  return fmt::format("trainer-3-{:016x}-{}", std::hash<std::string>{}(launch.job_id), launch.world_size);
}

// The token stays out of the names of sockets and keys, which others can list.
std::string password(const Launch& launch, const std::string& endpoint_id) {
  return fmt::format("{}-{:016x}", endpoint_id,
                     std::hash<std::string>{}(endpoint_id + launch.rendezvous.token));
}

double timeout_seconds(const Launch& launch) {
  return std::chrono::duration<double>(launch.rendezvous.timeout).count();
}

// An endpoint is a socket, and the id that a greeting on it must carry.
struct Endpoint {
  FileDescriptor socket;
  std::string id;
};

Endpoint open_endpoint(const Launch& launch, Deadline deadline) {
  const RendezvousPoint& point = launch.rendezvous;
  const std::string name = job_name(launch);
  if (point.inherited_listener >= 0) {
    if (::fcntl(point.inherited_listener, F_SETFD, FD_CLOEXEC) != 0) {
      throw Error("cannot take over the launcher's socket: " + system_error_text());
    }
    return {FileDescriptor(point.inherited_listener), name};
  }
  if (point.kind == Kind::kLocalName) return {listen_on_name(name), name};
  if (point.kind == Kind::kPort) return {listen_on_port(point.host, point.port), name};
  Endpoint endpoint{listen_on_port(point.host, 0), random_id()};
  TorchrunStore(point.host, point.port, deadline)
      .set(name, fmt::format("{} {}", port_of(endpoint.socket), endpoint.id));
  return endpoint;
}

Endpoint find_endpoint(const Launch& launch, Deadline deadline) {
  const RendezvousPoint& point = launch.rendezvous;
  const std::string name = job_name(launch);
  if (point.kind == Kind::kLocalName) return {connect_to_name(name), name};
  if (point.kind == Kind::kPort) return {connect_to_port(point.host, point.port, deadline), name};
  // Keys outlive a restart, so this may be the last attempt's endpoint; every try reads the key afresh.
  const auto fields = split_fields(TorchrunStore(point.host, point.port, deadline).get(name), ' ');
  const std::optional<int64_t> port = parse_integer(fields.front());
  if (!port) throw Error("torchrun's store holds no port for rank 0");
  return {connect_to_port(point.host, static_cast<int>(*port), deadline), fields.back()};
}

// Runs rank 0's side of the rendezvous. It serves all callers at once, so a silent one holds nobody up.
class RendezvousServer {
 public:
  explicit RendezvousServer(const Launch& launch)
      : launch_(launch),
        deadline_(deadline_in(launch.rendezvous.timeout)),
        endpoint_(open_endpoint(launch, deadline_)) {}

  Rendezvous run() {
    Rendezvous rendezvous;
    while (!complete() && !rendezvous.lost_peer && !has_passed(deadline_))
      rendezvous.lost_peer = serve_callers();
    if (!complete() && !rendezvous.lost_peer) {
      rendezvous.join_error = fmt::format(
          "only {} of {} {}s joined within {:g} s; missing: {}; check that they started and can reach {}, or "
          "raise TRAINER_JOIN_TIMEOUT",
          joined_.size() + 1, launch_.world_size, launch_.rendezvous.member, timeout_seconds(launch_),
          missing_ranks(), host_name());
    }
    for (auto& [rank, peer] : joined_) rendezvous.peers.push_back(std::move(peer));
    return rendezvous;
  }

 private:
  bool complete() const { return std::ssize(joined_) + 1 == launch_.world_size; }

  // Returns the index of a peer that had joined and is gone, if any.
  std::optional<size_t> serve_callers() {
    std::vector<pollfd> watched{{endpoint_.socket.get(), POLLIN}};
    for (const auto& caller : callers_) watched.push_back({caller->socket().get(), POLLIN});
    for (const auto& [rank, peer] : joined_) watched.push_back({peer.connection->socket().get(), POLLRDHUP});
    wait_for_events(watched, deadline_);
    for (size_t index = 0; index < joined_.size(); ++index) {
      if (watched[1 + callers_.size() + index].revents != 0) return index;
    }

    for (auto& caller : callers_) hear(caller);
    std::erase(callers_, nullptr);
    if (FileDescriptor socket = accept_caller(endpoint_.socket); socket.valid()) {
      // If the oldest caller was a slow rank after all, it calls again.
      if (callers_.size() >= launch_.world_size + kRoomForStrangers) callers_.erase(callers_.begin());
      callers_.push_back(std::make_unique<Connection>(std::move(socket)));
    }
    return std::nullopt;
  }

  // Leaves `caller` null once it has been admitted or turned away.
  void hear(std::unique_ptr<Connection>& caller) {
    const std::optional<Message> hello = caller->receive(kLongestGreeting);
    if (!hello && !caller->closed()) return;
    std::unique_ptr<Connection> connection = std::move(caller);
    if (!hello || hello->kind != MessageKind::kHello) return;
    const std::vector<std::string> fields = split_fields(hello->body, '\n');  // id, rank, host
    const int64_t rank = fields.size() == 3 ? parse_integer(fields[1]).value_or(0) : 0;
    if (fields[0] != password(launch_, endpoint_.id) || rank < 1 || rank >= launch_.world_size) {
      connection->send(encode_message(MessageKind::kOtherJob), deadline_);
    } else if (joined_.contains(rank)) {
      connection->send(encode_message(MessageKind::kRankTaken), deadline_);
    } else {
      const std::string welcome = fmt::format("{}\n{}\n{}", host_name(), launch_.timeouts.heartbeat.count(),
                                              launch_.timeouts.stall.count());
      connection->send(encode_message(MessageKind::kWelcome, welcome), deadline_);
      joined_[rank] = {static_cast<int>(rank), fields[2], std::move(connection)};
    }
  }

  // Returns a text such as "1, 8-15".
  std::string missing_ranks() const {
    std::string list;
    for (int rank = 1; rank < launch_.world_size; ++rank) {
      if (joined_.contains(rank)) continue;
      const int first = rank;
      while (rank + 1 < launch_.world_size && !joined_.contains(rank + 1)) ++rank;
      list += fmt::format("{}{}", list.empty() ? "" : ", ", first);
      if (rank > first) list += fmt::format("-{}", rank);
    }
    return list;
  }

  const Launch& launch_;
  Deadline deadline_;
  Endpoint endpoint_;
  // These have not identified themselves yet; the oldest is first.
  std::vector<std::unique_ptr<Connection>> callers_;
  std::map<int64_t, Peer> joined_;
};

// Tries once to join. An InputError is final; after any other Error the right rank 0 may yet appear.
Rendezvous call_leader(const Launch& launch, Deadline deadline) {
  Endpoint endpoint = find_endpoint(launch, deadline);
  auto connection = std::make_unique<Connection>(std::move(endpoint.socket));
  const std::string hello =
      fmt::format("{}\n{}\n{}", password(launch, endpoint.id), launch.rank, host_name());
  connection->send(encode_message(MessageKind::kHello, hello), deadline);
  const std::optional<Message> reply = connection->await(kLongestGreeting, deadline);
  if (!reply) throw Error("the process at its address did not answer");
  if (reply->kind == MessageKind::kRankTaken) {
    throw InputError(fmt::format(
        "two processes claim to be {} {}; if they belong to two jobs, give each job its own MASTER_PORT",
        launch.rendezvous.member, launch.rank));
  }
  const std::vector<std::string> fields = split_fields(reply->body, '\n');  // host, two timeouts
  if (reply->kind != MessageKind::kWelcome || fields.size() != 3) {
    throw Error("its address belongs to another job or attempt, or has another TRAINER_JOB_TOKEN");
  }
  const auto timeout = [&](size_t field) {
    return std::chrono::milliseconds(parse_integer(fields[field]).value_or(0));
  };
  Rendezvous rendezvous{.leaders_timeouts = Timeouts{timeout(1), timeout(2)}};
  rendezvous.peers.push_back({0, fields[0], std::move(connection)});
  return rendezvous;
}

Rendezvous join_leader(const Launch& launch) {
  const Deadline deadline = deadline_in(launch.rendezvous.timeout);
  for (std::chrono::milliseconds pause(2);; pause = std::min(2 * pause, kLongestPause)) {
    try {
      return call_leader(launch, deadline);
    } catch (const InputError&) {
      throw;
    } catch (const Error& error) {
      std::this_thread::sleep_for(pause);
      if (!has_passed(deadline)) continue;
      throw Error(fmt::format(
          "{0} {1} on {2} did not meet {0} 0 within {3:g} s: {4}; check that {0} 0 started",
          launch.rendezvous.member, launch.rank, host_name(), timeout_seconds(launch), error.what()));
    }
  }
}

}  // namespace

Rendezvous join_rendezvous(const Launch& launch) {
  return launch.rank == 0 ? RendezvousServer(launch).run() : join_leader(launch);
}

std::string random_id() {
  std::random_device entropy;
  return fmt::format("{:08x}{:08x}", entropy(), entropy());
}

}  // namespace trainer
