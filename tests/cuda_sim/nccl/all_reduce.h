// A simulated all-reduce. Where the real one would hang or mix buffers up, it faults the stream instead.
#pragma once

#include <driver_types.h>

#include <memory>

#include "core/tensor.h"
#include "tests/cuda_sim/nccl/group.h"

namespace trainer::cuda_sim {

// A process's collectives run in the order of these calls, across streams and groups, as they do under
// NCCL_LAUNCH_ORDER_IMPLICIT. One that waits CUDA_SIM_NCCL_PATIENCE seconds (60) for a peer fails.
void enqueue_all_reduce(const std::shared_ptr<Group>& group, const Tensor& source, const Tensor& destination,
                        cudaStream_t stream);

}  // namespace trainer::cuda_sim
