#include "comm/net/connection.h"

#include <cstring>

#include "core/error.h"

namespace trainer {
namespace {

struct Header {
  uint32_t kind;
  uint32_t size;
};

}  // namespace

std::string encode_message(MessageKind kind, std::string_view body) {
  ensure(body.size() <= kLongestMessage, "a message is too long for the control channel");
  const Header header{static_cast<uint32_t>(kind), static_cast<uint32_t>(body.size())};
  return std::string(reinterpret_cast<const char*>(&header), sizeof(header)).append(body);
}

void Connection::send(std::string_view encoded, Deadline deadline) {
  const std::unique_lock lock(sending_, deadline);
  if (lock.owns_lock()) send_bytes(socket_, encoded, deadline);
}

void Connection::send_if_idle(std::string_view encoded) {
  const std::unique_lock lock(sending_, std::try_to_lock);
  // A socket that polls as writable has room for kilobytes.
  if (lock.owns_lock() && wait_for_event(socket_, POLLOUT, deadline_in({})))
    send_bytes(socket_, encoded, kNoDeadline);
}

std::optional<Message> Connection::await(size_t longest, Deadline deadline) {
  std::optional<Message> message = receive(longest);
  while (!message && !closed_ && wait_for_event(socket_, POLLIN, deadline)) message = receive(longest);
  return message;
}

std::optional<Message> Connection::receive(size_t longest) {
  while (!closed_) {
    if (received_.size() >= sizeof(Header)) {
      Header header{};
      std::memcpy(&header, received_.data(), sizeof(header));
      closed_ = header.size > longest || header.kind > static_cast<uint32_t>(MessageKind::kExit);
      if (closed_) break;
      if (received_.size() >= sizeof(header) + header.size) {
        Message message{static_cast<MessageKind>(header.kind), received_.substr(sizeof(header), header.size)};
        received_.erase(0, sizeof(header) + header.size);
        return message;
      }
    }
    const size_t before = received_.size();
    closed_ = !receive_bytes(socket_, received_);
    if (received_.size() == before) break;
    bytes_received_ += received_.size() - before;
  }
  return std::nullopt;
}

}  // namespace trainer
