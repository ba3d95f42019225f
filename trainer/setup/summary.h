// What a run says about itself before its first step.
#pragma once

#include "comm/job/job.h"
#include "trainer/setup/worker.h"

namespace trainer {

void print_summary(const Job& job, const Experiment& experiment, const Worker& worker);

}  // namespace trainer
