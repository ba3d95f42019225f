// The CUDA back end's entry points. A build without a toolkit links a version that finds no GPU.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/device.h"

namespace trainer::cuda {

struct Availability {
  int device_count = 0;  // GPUs that this process can use.
  // With none: whether the build, the driver or the device is missing, and what to do about it.
  std::string problem;
  // With none: whether the machine has an NVIDIA GPU all the same, that the user did not hide on purpose.
  bool unusable_gpu = false;
};

Availability probe();

// 13000 stands for CUDA 13.0. Nothing in a build without a toolkit.
std::optional<int> runtime_version();

// Opens the visible GPU with this index. The thread that opens it is the one that may use it.
std::unique_ptr<Device> open_device(int index);

// For plans. These touch no GPU.
inline constexpr int kHopperCapability = 90;
inline constexpr int kHopperMultiprocessors = 132;
// All but the name, the UUID and the total memory.
DeviceInfo describe_gpu(int capability, int multiprocessors);
// Nothing in a build without a toolkit.
std::optional<int64_t> hopper_workspace_bytes(const KernelLimits& limits);

}  // namespace trainer::cuda
