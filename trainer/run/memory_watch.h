// Warns, once for the device and once for the host, when a rank's free memory gets low.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "core/device.h"

namespace trainer {

class MemoryWatch {
 public:
  // `host` is null where the device is the CPU.
  MemoryWatch(int rank, const Device& device, const Device* host);

  // Cheap: it looks only every few seconds.
  void check();

 private:
  int rank_;
  std::vector<const Device*> watched_;
  std::chrono::steady_clock::time_point next_look_;
};

// The most memory that this process has had resident.
int64_t peak_resident_bytes();

}  // namespace trainer
