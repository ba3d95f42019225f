// Scores a validation set.
#pragma once

#include <cstdint>

#include "trainer/config/sections/trainer.h"
#include "trainer/data/batch_loader.h"
#include "trainer/engine/engine.h"

namespace trainer {

struct Score {
  double loss = 0;  // Mean per scored target.
  int64_t tokens = 0;
};

// Every rank calls it, and gets the same result.
Score score(Engine& engine, BatchLoader& loader, const Dataset& samples, const TrainerSection& settings);

}  // namespace trainer
