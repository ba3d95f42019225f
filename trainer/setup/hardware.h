// Chooses and opens the device and its communicator: the one place that names a back end.
#pragma once

#include <memory>
#include <optional>

#include "comm/collectives/communicator.h"
#include "comm/job/job.h"
#include "trainer/config/config.h"

namespace trainer {

// Returns 13000 for CUDA 13.0, and nothing in a build for the CPU alone.
std::optional<int> cuda_version();

// Returns how many processes to start if no launcher has started them.
int processes_to_start(const TrainerSection& settings);

// This tells the user why a model has no matmul in FP8.
inline constexpr const char* kFp8WidthRule = "each needs widths from 128 in multiples of 16";

// Refuses a precision that the device lacks.
void check_precision(const Config& config, const DeviceInfo& device);

// Every rank must call `open_device` and `connect`.
std::unique_ptr<Device> open_device(Job& job, const TrainerSection& settings);
// Connects the ranks that give the same color, in the job's order, through the collective library for the
// device's kind.
std::unique_ptr<Communicator> connect(Job& job, const Device& device, int color = 0);

// The processors of this process, as a device.
std::unique_ptr<Device> open_host_device(Job& job);

}  // namespace trainer
