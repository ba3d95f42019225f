// Collectives between CPU devices, through UCC.
#pragma once

#include <memory>

#include "comm/collectives/communicator.h"
#include "comm/job/job.h"

namespace trainer::ucc {

// Returns the process group of the ranks that give the same color. Every rank calls it; `job` must outlive
// the result.
std::unique_ptr<Communicator> connect(Job& job, int color = 0);

}  // namespace trainer::ucc
