// Collectives between GPUs, through NCCL. A build without a toolkit links a version that refuses.
#pragma once

#include <memory>

#include "comm/collectives/communicator.h"
#include "comm/job/job.h"

namespace trainer::nccl {

// Returns the process group of the ranks that give the same color. Every rank calls it, after opening its
// GPU; `job` must outlive the result.
std::unique_ptr<Communicator> connect(Job& job, int color = 0);

}  // namespace trainer::nccl
