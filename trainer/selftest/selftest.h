// Checks a device's kernels against another device's, and a communicator against sums known in advance.
#pragma once

#include <functional>
#include <string>

#include "comm/collectives/communicator.h"
#include "core/device.h"

namespace trainer::selftest {

struct Outcome {
  std::string name;
  bool passed = false;
  std::string detail;  // The error measured and its bound.
};

using Observer = std::function<void(const Outcome&)>;

struct Options {
  std::string filter;        // Only the cases whose name holds this.
  bool quick = false;        // Only the small shapes, as suits a sanitizer or a simulator.
  bool huge = false;         // Also tensors past 2^31 elements.
  bool own_kernels = false;  // Only the cases that call no library on a GPU.

  bool selects(const std::string& name) const { return name.find(filter) != std::string::npos; }
};

void check_kernels(Device& device, Device& oracle, const Options& options, const Observer& observe);

// Every rank calls it, and gets its own outcomes.
void check_collectives(Device& device, Communicator& communicator, const Options& options,
                       const Observer& observe);

}  // namespace trainer::selftest
