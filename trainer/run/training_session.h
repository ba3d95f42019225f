// Starts or resumes a run on one rank, and sees it to its end.
#pragma once

#include "comm/job/job.h"
#include "trainer/config/config.h"

namespace trainer {

// Returns kStopped, or kFinished for a run that meets its expectations. With `fresh`, a saved run is moved
// aside.
ExitStatus train(Job& job, const Config& config, bool fresh);

}  // namespace trainer
