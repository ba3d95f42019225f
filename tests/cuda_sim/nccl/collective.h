// The simulated all-reduce, reduce-scatter and all-gather.
#pragma once

#include <driver_types.h>

#include <memory>

#include "core/tensor.h"
#include "tests/cuda_sim/nccl/group.h"

namespace trainer::cuda_sim {

// The collective runs in place, and `buffer` holds every rank's shard. As in NCCL, the order in which ranks
// are summed depends on where an element lies, and on the size of the whole launch, `launched_elements`.
void enqueue_collective(const std::shared_ptr<Group>& group, CollectiveKind kind, const Tensor& buffer,
                        int64_t launched_elements, cudaStream_t stream);

}  // namespace trainer::cuda_sim
