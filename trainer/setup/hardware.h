// Chooses and opens the device and its communicator: the one place that names a back end.
#pragma once

#include <memory>
#include <optional>

#include "comm/collectives/communicator.h"
#include "comm/job/job.h"
#include "trainer/config/config.h"

namespace trainer {

// 13000 stands for CUDA 13.0. Nothing in a build for the CPU alone.
std::optional<int> cuda_version();

// How many processes to start where no launcher has.
int processes_to_start(const TrainerSection& settings);

// Every rank calls these two.
std::unique_ptr<Device> open_device(Job& job, const TrainerSection& settings);
// The ranks that give the same color, in the job's order, through the collective library of the device's
// kind.
std::unique_ptr<Communicator> connect(Job& job, const Device& device, int color = 0);

// The processors of this process, as a device.
std::unique_ptr<Device> open_host_device(Job& job);

}  // namespace trainer
