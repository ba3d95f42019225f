// Catches silent corruption by checking that the replicas of a tensor are the same on all ranks, bit for bit.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "comm/job/job.h"

namespace trainer {

using Digests = std::map<std::string, uint64_t>;

// Names the first tensor whose digest differs between ranks, and the ranks outside the majority. Returns ""
// if all agree.
std::string describe_drift(const std::vector<Digests>& ranks);

// Every rank calls it, with its own digests. A difference is an Error on all of them.
void compare_replicas(Job& job, const Digests& digests, int64_t step);

}  // namespace trainer
