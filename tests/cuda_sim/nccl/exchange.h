// A simulated group of sends and receives. A send ends only once it has been received.
#pragma once

#include <driver_types.h>

#include <memory>
#include <vector>

#include "comm/collectives/communicator.h"
#include "tests/cuda_sim/nccl/group.h"

namespace trainer::cuda_sim {

void enqueue_exchange(const std::shared_ptr<Group>& group, const std::vector<Transfer>& transfers,
                      cudaStream_t stream);

}  // namespace trainer::cuda_sim
