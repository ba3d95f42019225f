// Wraps stream sockets so that no call blocks past its deadline.
#pragma once

#include <poll.h>

#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/file.h"
#include "core/io/host.h"

namespace trainer {

using Deadline = std::chrono::steady_clock::time_point;

inline constexpr Deadline kNoDeadline = Deadline::max();

inline Deadline deadline_in(std::chrono::milliseconds time) {
  return std::chrono::steady_clock::now() + time;
}
inline bool has_passed(Deadline deadline) { return std::chrono::steady_clock::now() >= deadline; }

// Listens for callers of `host`: on loopback alone if that is what it spells, else on every interface.
// Port 0 takes a free one.
FileDescriptor listen_on_port(const std::string& host, int port);
int port_of(const FileDescriptor& listener);
// Listens on a name in Linux's abstract Unix namespace.
FileDescriptor listen_on_name(const std::string& name);
// The result is invalid if no connection is pending.
FileDescriptor accept_caller(const FileDescriptor& listener);

// Both `connect_to_` functions try once, and throw an Error with the cause.
FileDescriptor connect_to_port(const std::string& host, int port, Deadline deadline);
FileDescriptor connect_to_name(const std::string& name);

// Returns the id of the process at the other end, if `socket` is a Unix socket.
std::optional<int> process_behind(int socket);

// Returns whether any of the events happened before the deadline.
bool wait_for_events(std::span<pollfd> watched, Deadline deadline);
bool wait_for_event(const FileDescriptor& descriptor, short event, Deadline deadline);

// Returns false if the peer is gone or the deadline passed first.
bool send_bytes(const FileDescriptor& socket, std::string_view bytes, Deadline deadline);
// Appends some of what has arrived, if anything has. Returns false once the peer is gone.
bool receive_bytes(const FileDescriptor& socket, std::string& received);

}  // namespace trainer
