// Communicators between ranks that are threads of one process.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "comm/collectives/communicator.h"
#include "comm/collectives/mesh.h"

namespace trainer::test {

struct Meeting;

class Meetings {
 public:
  // Without an axis, this joins a second group of all ranks. `before` runs on the stream, ahead of each
  // collective.
  std::shared_ptr<Communicator> join(Mesh mesh, std::optional<Axis> axis, std::function<void()> before);

 private:
  std::mutex mutex_;
  std::map<std::pair<std::optional<Axis>, int>, std::shared_ptr<Meeting>> meetings_;
};

}  // namespace trainer::test
