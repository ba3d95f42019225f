// Starts an empty run from another's checkpoint, as checkpoint.from and the reset keys say.
#pragma once

#include "comm/job/job.h"
#include "trainer/checkpoint/checkpoint.h"
#include "trainer/config/config.h"

namespace trainer {

// Every rank calls it. The source is only read.
Checkpoint open_branch_source(Job& job, const Config& config);

Progress branch_progress(Progress source, const CheckpointSection& settings);

}  // namespace trainer
