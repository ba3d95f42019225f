// A client of the key-value store (PyTorch's TCPStore) that torchrun's agent keeps on MASTER_PORT.
#pragma once

#include <string>

#include "comm/net/socket.h"

namespace trainer {

// Every call throws an Error if the store is gone or has not answered by the deadline.
class TorchrunStore {
 public:
  TorchrunStore(const std::string& host, int port, Deadline deadline);

  void set(const std::string& key, const std::string& value);
  // Waits until the key exists.
  std::string get(const std::string& key);

 private:
  void send(const std::string& request);
  std::string receive(size_t size);

  std::string description_;
  Deadline deadline_;
  FileDescriptor socket_;
  std::string received_;
};

}  // namespace trainer
