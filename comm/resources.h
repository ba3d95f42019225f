// Shares a host's processors and GPUs among its ranks.
#pragma once

#include <string>
#include <vector>

#include "comm/job.h"

namespace trainer {

struct ThreadShare {
  int threads = 1;
  std::string warning;  // Set if some rank is starved of processors.
};

// From the affinity masks of this host's ranks and the container's quota. Every rank calls it.
ThreadShare share_threads(Job& job);

// The visible GPU that this rank takes. `chosen` is the user's list of indices, if any.
int choose_gpu(const Launch& launch, int visible_count, const std::vector<int>& chosen);

// Refuses a job in which two ranks hold one GPU, naming them. Every rank calls it.
void check_distinct_gpus(Job& job, const std::string& uuid);

}  // namespace trainer
