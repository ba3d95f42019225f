// What a run says about itself before its first step.
#pragma once

#include "comm/job/job.h"
#include "trainer/setup/rank_context.h"

namespace trainer {

void print_summary(const Job& job, const Experiment& experiment, const RankContext& rank);

}  // namespace trainer
