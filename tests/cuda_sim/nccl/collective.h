// The simulated all-reduce, reduce-scatter and all-gather.
#pragma once

#include <driver_types.h>

#include <memory>

#include "core/tensor.h"
#include "tests/cuda_sim/nccl/group.h"

namespace trainer::cuda_sim {

// In place. `buffer` holds all slices.
void enqueue_collective(const std::shared_ptr<Group>& group, CollectiveKind kind, const Tensor& buffer,
                        cudaStream_t stream);

}  // namespace trainer::cuda_sim
