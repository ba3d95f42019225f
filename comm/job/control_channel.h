// Watches a rank's connections on a thread of its own, so that bad news arrives whatever the rank is doing.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "comm/launch/rendezvous.h"
#include "core/immovable.h"

namespace trainer {

class ControlChannel : public Immovable {
 public:
  // All handlers are called on the watching thread.
  struct Handlers {
    // The alarm must end the process. It gets a kFailure or a kExit, or nothing if the peer is gone.
    std::function<void(const Peer& peer, const std::optional<Message>& message)> alarm;
    std::function<void(const Peer& peer, const std::string& body)> heartbeat;
    std::function<void()> tick;  // This runs once a period, after all that has arrived has been read.
    std::chrono::milliseconds period;
  };

  explicit ControlChannel(std::vector<Peer> peers);
  ~ControlChannel() override;

  const std::vector<Peer>& peers() const { return peers_; }
  void start_watching(Handlers handlers);
  // After this call peers may disconnect without an alarm. If an alarm is being raised, it never returns.
  void stop_watching();

  void send_to_all(std::string_view encoded, Deadline deadline = kNoDeadline);
  // Blocks until the next message from peers()[index].
  Message receive(size_t index);
  // Returns whether some thread is blocked in receive().
  bool receiving();
  // Tells the peers that nothing more will be sent.
  void hang_up();
  void wait_until_peers_hang_up(Deadline deadline);

 private:
  void watch(const Handlers& handlers);
  // Returns false once the peer has sent its last message.
  bool read_from(size_t index, const Handlers& handlers);

  std::vector<Peer> peers_;
  FileDescriptor stop_signal_;
  std::mutex mutex_;
  std::condition_variable arrival_;
  std::vector<std::deque<Message>> inboxes_;
  bool receiving_ = false;
  std::thread watcher_;
};

}  // namespace trainer
