// What the training loop and its policies work with.
#pragma once

#include "comm/job.h"
#include "optim/loss_scaler.h"
#include "trainer/data/batch_loader.h"
#include "trainer/engine/engine.h"
#include "trainer/report/reporter.h"
#include "trainer/run/experiment.h"
#include "trainer/run/memory_watch.h"
#include "trainer/run/run_store.h"

namespace trainer {

struct LoopParts {
  Job& job;
  const Experiment& experiment;
  Engine& engine;
  BatchLoader& loader;
  LossScaler& scaler;
  Reporter& reporter;
  RunStore& store;
  MemoryWatch* memory = nullptr;
};

}  // namespace trainer
