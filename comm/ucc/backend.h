// Collectives between CPU devices, through UCC.
#pragma once

#include <memory>

#include "comm/communicator.h"
#include "comm/job.h"

namespace trainer::ucc {

// The group of all ranks. Every rank calls it; `job` must outlive the result.
// Destroying the result before the job has finished is collective too, unless an exception is unwinding.
std::unique_ptr<Communicator> connect(Job& job);

}  // namespace trainer::ucc
