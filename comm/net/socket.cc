#include "comm/net/socket.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <memory>

#include "core/error.h"

namespace trainer {
namespace {

using Addresses = std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)>;

void check(int result, std::string_view action) {
  if (result < 0) throw Error(fmt::format("cannot {}: {}", action, system_error_text()));
}

FileDescriptor open_socket(int family) {
  return FileDescriptor(::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

void set_option(const FileDescriptor& socket, int level, int option, int value) {
  check(::setsockopt(socket.get(), level, option, &value, sizeof(value)), "set a socket option");
}

int get_option(const FileDescriptor& socket, int option) {
  int value = 0;
  socklen_t size = sizeof(value);
  check(::getsockopt(socket.get(), SOL_SOCKET, option, &value, &size), "read a socket option");
  return value;
}

Addresses resolve(const std::string& host, int port) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int status = ::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found);
  if (status != 0) throw Error(fmt::format("cannot resolve \"{}\": {}", host, ::gai_strerror(status)));
  return {found, &::freeaddrinfo};
}

// Only the spelling counts, because many hosts resolve their own name to a loopback address that others
// cannot reach.
bool spells_loopback(const std::string& host) {
  return host == "localhost" || host == "::1" || host.starts_with("127.");
}

std::string listening_address(const std::string& host) {
  if (spells_loopback(host)) return host == "localhost" ? "127.0.0.1" : host;
  return open_socket(AF_INET6).valid() ? "::" : "0.0.0.0";
}

sockaddr_un abstract_address(const std::string& name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  ensure(name.size() < sizeof(address.sun_path), "a socket's name is too long");
  std::ranges::copy(name, &address.sun_path[1]);
  return address;
}

// Leaves the cause in errno if it fails.
bool try_connect(const FileDescriptor& socket, const addrinfo& address, Deadline deadline) {
  if (::connect(socket.get(), address.ai_addr, address.ai_addrlen) == 0) return true;
  if (errno != EINPROGRESS) return false;
  errno = wait_for_event(socket, POLLOUT, deadline) ? get_option(socket, SO_ERROR) : ETIMEDOUT;
  return errno == 0;
}

bool may_retry() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

FileDescriptor listen_on_port(const std::string& host, int port) {
  const Addresses address = resolve(listening_address(host), port);
  FileDescriptor listener = open_socket(address->ai_family);
  check(listener.get(), "open a socket");
  set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);  // The last attempt's connections may linger.
  if (address->ai_family == AF_INET6) set_option(listener, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (::bind(listener.get(), address->ai_addr, address->ai_addrlen) != 0 ||
      ::listen(listener.get(), SOMAXCONN) != 0) {
    throw Error(fmt::format("cannot listen at {}:{}: {}{}", host, port, system_error_text(),
                            port == 0 ? "" : "; set MASTER_PORT to a free port"));
  }
  return listener;
}

int port_of(const FileDescriptor& listener) {
  sockaddr_in6 address{};
  static_assert(offsetof(sockaddr_in6, sin6_port) == offsetof(sockaddr_in, sin_port));
  socklen_t size = sizeof(address);
  check(::getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size), "read a socket's port");
  return ntohs(address.sin6_port);
}

FileDescriptor listen_on_name(const std::string& name) {
  const sockaddr_un address = abstract_address(name);
  FileDescriptor listener = open_socket(AF_UNIX);
  check(listener.get(), "open a socket");
  if (::bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0 ||
      ::listen(listener.get(), SOMAXCONN) != 0) {
    throw Error(fmt::format("cannot listen at @{}: {}; is another rank 0 of this job running?", name,
                            system_error_text()));
  }
  return listener;
}

FileDescriptor accept_caller(const FileDescriptor& listener) {
  FileDescriptor socket(::accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!socket.valid() && (may_retry() || errno == ECONNABORTED)) return socket;
  check(socket.get(), "accept another rank's connection");
  if (get_option(socket, SO_DOMAIN) != AF_UNIX) set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  return socket;
}

FileDescriptor connect_to_port(const std::string& host, int port, Deadline deadline) {
  const Addresses addresses = resolve(host, port);
  std::string cause;
  for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
    FileDescriptor socket = open_socket(address->ai_family);
    // An address that swallows packets must leave time for the others.
    const Deadline patience = std::min(deadline, deadline_in(std::chrono::seconds(10)));
    if (socket.valid() && try_connect(socket, *address, patience)) {
      set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
      return socket;
    }
    cause = system_error_text();
  }
  throw Error(fmt::format("cannot connect to {}:{}: {}", host, port, cause));
}

FileDescriptor connect_to_name(const std::string& name) {
  const sockaddr_un address = abstract_address(name);
  FileDescriptor socket = open_socket(AF_UNIX);
  check(socket.get(), "open a socket");
  const std::string action = "connect to @" + name;
  check(::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)), action);
  return socket;
}

std::optional<int> process_behind(int socket) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.pid == 0) return std::nullopt;
  return peer.pid;
}

bool wait_for_events(std::span<pollfd> watched, Deadline deadline) {
  while (true) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    const auto timeout = static_cast<int>(std::clamp<int64_t>(left.count(), 0, INT_MAX));
    const int ready = ::poll(watched.data(), watched.size(), timeout);
    if (ready > 0) return true;
    if (ready < 0 && errno != EINTR) check(ready, "wait for a socket");
    if (has_passed(deadline)) return false;
  }
}

bool wait_for_event(const FileDescriptor& descriptor, short event, Deadline deadline) {
  pollfd watched{descriptor.get(), event};
  return wait_for_events({&watched, 1}, deadline);
}

bool send_bytes(const FileDescriptor& socket, std::string_view bytes, Deadline deadline) {
  while (!bytes.empty()) {
    const ssize_t sent = ::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent >= 0) {
      bytes.remove_prefix(static_cast<size_t>(sent));
    } else if (!may_retry() || !wait_for_event(socket, POLLOUT, deadline)) {
      return false;
    }
  }
  return true;
}

bool receive_bytes(const FileDescriptor& socket, std::string& received) {
  std::array<char, 1 << 14> buffer{};
  const ssize_t count = ::recv(socket.get(), buffer.data(), buffer.size(), 0);
  if (count < 0) return may_retry();
  received.append(buffer.data(), static_cast<size_t>(count));
  return count > 0;
}

}  // namespace trainer
