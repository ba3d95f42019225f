// Shares a host's processors and GPUs among its ranks.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "comm/job/job.h"
#include "comm/job/processors.h"

namespace trainer {

struct ThreadShare {
  int threads = 1;
  std::string warning;  // This is set if some rank is starved of processors.
};

// Describes the processors that one rank may run on.
struct ProcessorClaim {
  std::string host;
  int host_processors = 1;
  std::vector<int> allowed;
  std::optional<ProcessorQuota> quota;
};

// A processor or a quota is split evenly among the ranks that hold it. All ranks get the smallest share:
// the slowest sets the pace anyway, and with equal thread counts they round alike.
ThreadShare divide_processors(const std::vector<ProcessorClaim>& claims);

// Divides the processors by the affinity masks of each host's ranks and the container's quota. Every rank
// calls it.
ThreadShare share_threads(Job& job);

// Returns the index of the visible GPU that this rank takes. `chosen` is the user's list of indices, if any.
int choose_gpu(const Launch& launch, int visible_count, const std::vector<int>& chosen);

// Refuses a job in which two ranks hold one GPU, naming them. Every rank calls it.
void check_distinct_gpus(Job& job, const std::string& uuid);

// Returns whether TRAINER_SHARE_GPUS=1 lets several ranks hold one GPU. They then take turns on it and
// communicate through sockets, so the setting serves tools/gpu-check and not real work.
bool ranks_may_share_gpus();

}  // namespace trainer
