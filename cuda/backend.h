// The CUDA back end's entry points. A build without a toolkit links a version that finds no GPU.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/device.h"

namespace trainer::cuda {

struct Availability {
  int device_count = 0;  // GPUs that this process can use.
  // If no GPU is usable, this says whether the build, the driver or the device is missing, and what to do.
  std::string problem;
  // True if no GPU is usable although the machine has an NVIDIA GPU that the user did not hide on purpose.
  bool unusable_gpu = false;
};

Availability probe();

// Returns the CUDA runtime's version (13000 is 13.0), or nullopt in a build without a toolkit.
std::optional<int> runtime_version();

// Opens the visible GPU with this index. The thread that opens it is the one that may use it.
std::unique_ptr<Device> open_device(int index);

// The Hopper constants, `describe_gpu` and `hopper_workspace_bytes` let a run be planned without a GPU.
inline constexpr int kHopperCapability = 90;
inline constexpr int kHopperMultiprocessors = 132;
// Fills in every field except the name, the UUID and the total memory.
DeviceInfo describe_gpu(int capability, int multiprocessors);
// Returns nullopt in a build without a toolkit.
std::optional<int64_t> hopper_workspace_bytes(const KernelLimits& limits);

}  // namespace trainer::cuda
