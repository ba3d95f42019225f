// Messages of bounded size between rank 0 and one other rank.
#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "comm/net/socket.h"

namespace trainer {

enum class MessageKind : uint8_t {
  kHello,      // To rank 0: who is calling.
  kWelcome,    // From rank 0: the caller belongs to the job.
  kOtherJob,   // From rank 0: the caller belongs to another job or attempt.
  kRankTaken,  // From rank 0: a process with the caller's rank has joined already.
  kAllGather,
  kGather,
  kBroadcast,
  kBarrier,
  kFinish,
  kHeartbeat,
  kFailure,  // To rank 0: a byte of exit status, then the error.
  kExit,     // A byte of exit status: the job is over, and its error has been printed.
};

struct Message {
  MessageKind kind;
  std::string body;
};

inline constexpr size_t kLongestMessage = size_t{16} << 20;

// The bytes on the wire. Those of several messages may be joined and sent at once.
std::string encode_message(MessageKind kind, std::string_view body = {});

// Any thread may send; one thread at a time receives.
class Connection {
 public:
  explicit Connection(FileDescriptor socket) : socket_(std::move(socket)) {}

  const FileDescriptor& socket() const { return socket_; }
  // Gives up silently at the deadline or if the peer is gone, which the receiving side reports.
  void send(std::string_view encoded, Deadline deadline = kNoDeadline);
  // For a short message that may be left out: never waits for room, or for another sender.
  void send_if_idle(std::string_view encoded);
  // The next message if all of it has arrived; never blocks. A body over `longest` closes the connection.
  std::optional<Message> receive(size_t longest = kLongestMessage);
  // Nothing if the peer goes or the deadline passes first.
  std::optional<Message> await(size_t longest, Deadline deadline);
  uint64_t bytes_received() const { return bytes_received_; }
  // Whether receive() has found that nothing more will come.
  bool closed() const { return closed_; }

 private:
  FileDescriptor socket_;
  std::timed_mutex sending_;
  std::string received_;
  uint64_t bytes_received_ = 0;
  bool closed_ = false;
};

}  // namespace trainer
