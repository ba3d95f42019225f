// What a run says about itself before its first step.
#pragma once

#include "comm/job.h"
#include "trainer/run/worker.h"

namespace trainer {

void print_summary(const Job& job, const Experiment& experiment, const Worker& worker);

}  // namespace trainer
