// A rank's lanes along each axis of the mesh.
#pragma once

#include <array>
#include <memory>

#include "comm/collectives/lane.h"
#include "comm/collectives/mesh.h"

namespace trainer {

template <typename T>
struct ByAxis : std::array<T, kAxes.size()> {
  T& operator[](Axis axis) { return this->at(static_cast<size_t>(axis)); }
  const T& operator[](Axis axis) const { return this->at(static_cast<size_t>(axis)); }
};

// Null for a group of one. Axes with the same ranks may share a communicator.
using Communicators = ByAxis<std::shared_ptr<Communicator>>;

class Lanes {
 public:
  Lanes(Device& device, Stream& compute, const Communicators& communicators) {
    for (const Axis axis : kAxes) {
      Communicator& communicator = communicators[axis] ? *communicators[axis] : solo_;
      const bool shared = axis != Axis::kWorld && communicators[axis] == communicators[Axis::kWorld];
      lanes_[axis] =
          shared ? lanes_[Axis::kWorld] : std::make_shared<Lane>(device, compute, communicator, kNames[axis]);
    }
  }

  Lane& operator[](Axis axis) const { return *lanes_[axis]; }

 private:
  static constexpr ByAxis<const char*> kNames = {{"communication", "data communication",
                                                  "pipeline communication", "tensor communication",
                                                  "tied communication"}};

  SoloCommunicator solo_;
  ByAxis<std::shared_ptr<Lane>> lanes_;
};

}  // namespace trainer
