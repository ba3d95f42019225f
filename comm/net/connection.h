// Carries messages of bounded size between rank 0 and one other rank.
#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "comm/net/socket.h"

namespace trainer {

enum class MessageKind : uint8_t {
  kHello,      // A rank tells rank 0 who it is.
  kWelcome,    // Rank 0 admits the caller to the job.
  kOtherJob,   // Rank 0 says that the caller belongs to another job or attempt.
  kRankTaken,  // Rank 0 says that a process with the caller's rank has joined already.
  kAllGather,
  kGather,
  kBroadcast,
  kBarrier,
  kFinish,
  kHeartbeat,
  kFailure,  // A rank sends rank 0 a byte of exit status, and then its error.
  kExit,     // The job is over, and its error has been printed. The body is a byte of exit status.
};

struct Message {
  MessageKind kind;
  std::string body;
};

inline constexpr size_t kLongestMessage = size_t{16} << 20;

// Returns a message's bytes on the wire. Those of several messages may be joined and sent at once.
std::string encode_message(MessageKind kind, std::string_view body = {});

// Any thread may send; one thread at a time receives.
class Connection {
 public:
  explicit Connection(FileDescriptor socket) : socket_(std::move(socket)) {}

  const FileDescriptor& socket() const { return socket_; }
  // Gives up silently at the deadline or if the peer is gone, which the receiving side reports.
  void send(std::string_view encoded, Deadline deadline = kNoDeadline);
  // Sends a short message that may be dropped, without waiting for buffer space or for another sender.
  void send_if_idle(std::string_view encoded);
  // Returns the next message if all of it has arrived, and never blocks. A body over `longest` closes the
  // connection.
  std::optional<Message> receive(size_t longest = kLongestMessage);
  // Waits for the next message. Returns nothing if the peer goes or the deadline passes first.
  std::optional<Message> await(size_t longest, Deadline deadline);
  uint64_t bytes_received() const { return bytes_received_; }
  // Returns whether receive() has found that nothing more will come.
  bool closed() const { return closed_; }

 private:
  FileDescriptor socket_;
  std::timed_mutex sending_;
  std::string received_;
  uint64_t bytes_received_ = 0;
  bool closed_ = false;
};

}  // namespace trainer
