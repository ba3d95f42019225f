// Checks and prepares a communicator's arguments, in the same way for every library.
#pragma once

#include <span>
#include <vector>

#include "comm/collectives/communicator.h"

namespace trainer {

void ensure_summable(const Tensor& buffer);

// Cuts the buffer into size() equal slices, and returns slice rank().
Tensor own_slice(const Communicator& group, const Tensor& buffer);

// Queues this rank's transfers to itself as copies, and returns those with other ranks that are not empty.
std::vector<Transfer> copy_own_and_list_rest(const Communicator& group, std::span<const Transfer> transfers,
                                             Stream& stream);

}  // namespace trainer
