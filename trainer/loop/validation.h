// Scores a validation set.
#pragma once

#include <cstdint>
#include <functional>

#include "comm/job/job.h"
#include "trainer/config/sections/trainer.h"
#include "trainer/data/batch_loader.h"
#include "trainer/engine/engine.h"

namespace trainer {

struct Score {
  double loss = 0;  // Mean per scored target.
  int64_t tokens = 0;
  bool complete = true;
  Tally tally;  // This rank's part, until `sum_over_ranks`.
};

// Every rank calls it, and gets the same loss. trainer.limit_val_batches takes a fixed sample, which is
// spread over the whole set. `give_up` is asked before each batch, and must give every rank the same answer.
Score score(Job& job, Engine& engine, BatchLoader& loader, const Dataset& samples,
            const TrainerSection& settings, const std::function<bool()>& give_up = {});

}  // namespace trainer
