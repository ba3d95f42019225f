// What the training loop and its policies work with.
#pragma once

#include "comm/job/job.h"
#include "optim/loss_scaler.h"
#include "trainer/data/batch_loader.h"
#include "trainer/engine/engine.h"
#include "trainer/loop/run_store.h"
#include "trainer/metrics/memory_watch.h"
#include "trainer/metrics/reporter.h"
#include "trainer/setup/experiment.h"

namespace trainer {

struct LoopContext {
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
