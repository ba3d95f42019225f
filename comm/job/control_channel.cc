#include "comm/job/control_channel.h"

#include <sys/eventfd.h>
#include <sys/socket.h>

#include "core/error.h"

namespace trainer {

ControlChannel::ControlChannel(std::vector<Peer> peers)
    : peers_(std::move(peers)), stop_signal_(::eventfd(0, EFD_CLOEXEC)), inboxes_(peers_.size()) {
  if (!stop_signal_.valid()) throw Error("cannot create an event descriptor: " + system_error_text());
}

ControlChannel::~ControlChannel() { stop_watching(); }

void ControlChannel::start_watching(Handlers handlers) {
  watcher_ = std::thread([this, handlers = std::move(handlers)] { watch(handlers); });
}

void ControlChannel::stop_watching() {
  if (!watcher_.joinable()) return;
  ::eventfd_write(stop_signal_.get(), 1);  // This fails only if the counter overflows.
  watcher_.join();
}

void ControlChannel::send_to_all(std::string_view encoded, Deadline deadline) {
  for (const Peer& peer : peers_) peer.connection->send(encoded, deadline);
}

Message ControlChannel::receive(size_t index) {
  std::deque<Message>& inbox = inboxes_.at(index);
  std::unique_lock lock(mutex_);
  receiving_ = true;
  arrival_.wait(lock, [&] { return !inbox.empty(); });
  receiving_ = false;
  Message message = std::move(inbox.front());
  inbox.pop_front();
  return message;
}

bool ControlChannel::receiving() {
  const std::scoped_lock lock(mutex_);
  return receiving_;
}

void ControlChannel::hang_up() {
  // The shutdown fails only for a peer that has hung up already.
  for (const Peer& peer : peers_) ::shutdown(peer.connection->socket().get(), SHUT_WR);
}

void ControlChannel::wait_until_peers_hang_up(Deadline deadline) {
  for (const Peer& peer : peers_) wait_for_event(peer.connection->socket(), POLLRDHUP, deadline);
}

void ControlChannel::watch(const Handlers& handlers) {
  std::vector<pollfd> watched;
  watched.reserve(peers_.size() + 1);
  // All count as readable at first, since messages may have been read along with the handshake.
  for (const Peer& peer : peers_) watched.push_back({peer.connection->socket().get(), POLLIN, POLLIN});
  watched.push_back({stop_signal_.get(), POLLIN});
  for (Deadline next_tick = deadline_in(handlers.period); watched.back().revents == 0;) {
    for (size_t index = 0; index < peers_.size(); ++index) {
      if (watched[index].revents != 0 && !read_from(index, handlers)) return;
    }
    if (has_passed(next_tick)) {
      handlers.tick();
      next_tick = deadline_in(handlers.period);
    }
    wait_for_events(watched, next_tick);
  }
}

bool ControlChannel::read_from(size_t index, const Handlers& handlers) {
  const Peer& peer = peers_[index];
  while (std::optional<Message> message = peer.connection->receive()) {
    const MessageKind kind = message->kind;
    if (kind == MessageKind::kFailure || kind == MessageKind::kExit) handlers.alarm(peer, message);
    if (kind == MessageKind::kHeartbeat) {
      handlers.heartbeat(peer, message->body);
      continue;
    }
    const std::scoped_lock lock(mutex_);
    inboxes_[index].push_back(std::move(*message));
    arrival_.notify_all();
    // Rank 0 may exit right after this; the others stay until they have heard it.
    if (kind == MessageKind::kFinish && peer.rank == 0) return false;
  }
  if (peer.connection->closed()) handlers.alarm(peer, std::nullopt);
  return true;
}

}  // namespace trainer
