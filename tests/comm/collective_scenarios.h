// Scenarios that every communicator must pass.
#pragma once

#include <memory>

#include "comm/collectives/communicator.h"
#include "tests/comm/probe.h"

namespace trainer::testing {

struct Backend {
  std::function<std::unique_ptr<Device>(const Job&)> open_device;
  std::function<std::unique_ptr<Communicator>(Job&, int color)> connect;
};

// One rank's device and communicator.
struct Node {
  Node(Job& job, const Backend& backend)
      : device(backend.open_device(job)),
        stream(device->create_stream(StreamRole::kCommunication)),
        done(device->create_event()),
        communicator(backend.connect(job, 0)) {}

  // Queues an all-reduce of zeroes.
  void reduce_zeroes(Communicator& group, DType dtype, int64_t count);
  void await();

  std::unique_ptr<Device> device;
  std::vector<Buffer> buffers;
  std::unique_ptr<Stream> stream;
  std::unique_ptr<Event> done;
  std::unique_ptr<Communicator> communicator;
};

// grid COLUMNS COUNT...: every operation, on five communicators at once.
void check_grid(Job& job, const Backend& backend, const Arguments& arguments);

Scenarios collective_scenarios(const Backend& backend);

}  // namespace trainer::testing
