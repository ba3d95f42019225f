// Scores a stored model on a config's validation sets, without touching the run.
#pragma once

#include "comm/job/job.h"
#include "trainer/checkpoint/stored_model.h"
#include "trainer/config/config.h"

namespace trainer {

// Takes a checkpoint of run.dir, unless there is none or model.from asks for other weights. The leader prints
// one `val` record for each set.
void evaluate(Job& job, const Config& config, Pick pick);

}  // namespace trainer
