#include "comm/net/torchrun_store.h"

#include <fmt/format.h>

#include <cstdint>
#include <cstring>

#include "core/error.h"

namespace trainer {
namespace {

// A request is an opcode and its arguments, with integers in the host's byte order.
enum class Opcode : uint8_t { kValidate = 0, kSet = 1, kGet = 3, kWait = 6 };

constexpr uint32_t kMagic = 0x3C85F7CE;
constexpr uint64_t kLongestValue = 1024;

template <typename T>
std::string bytes_of(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

std::string blob(const std::string& text) { return bytes_of<uint64_t>(text.size()) + text; }

}  // namespace

TorchrunStore::TorchrunStore(const std::string& host, int port, Deadline deadline)
    : description_(fmt::format("torchrun's store at {}:{}", host, port)),
      deadline_(deadline),
      socket_(connect_to_port(host, port, deadline)) {
  send(bytes_of(Opcode::kValidate) + bytes_of(kMagic));
}

void TorchrunStore::set(const std::string& key, const std::string& value) {
  send(bytes_of(Opcode::kSet) + blob(key) + blob(value));
  get(key);  // Setting has no reply, and a store that hung up would go unnoticed.
}

std::string TorchrunStore::get(const std::string& key) {
  send(bytes_of(Opcode::kWait) + bytes_of<uint64_t>(1) + blob(key));
  receive(1);
  send(bytes_of(Opcode::kGet) + blob(key));
  uint64_t size = 0;
  std::memcpy(&size, receive(sizeof(size)).data(), sizeof(size));
  if (size > kLongestValue) throw Error(description_ + " speaks another protocol");
  return receive(size);
}

void TorchrunStore::send(const std::string& request) {
  if (!send_bytes(socket_, request, deadline_)) throw Error(description_ + " hung up");
}

std::string TorchrunStore::receive(size_t size) {
  while (received_.size() < size) {
    if (!wait_for_event(socket_, POLLIN, deadline_))
      throw Error(description_ + " did not give rank 0's port");
    if (!receive_bytes(socket_, received_)) throw Error(description_ + " hung up");
  }
  std::string bytes = received_.substr(0, size);
  received_.erase(0, size);
  return bytes;
}

}  // namespace trainer
