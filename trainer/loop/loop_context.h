// What the training loop and its policies work with.
#pragma once

#include <cstdint>
#include <functional>

#include "comm/job/job.h"
#include "core/immovable.h"
#include "optim/loss_scaler.h"
#include "trainer/checkpoint/progress.h"
#include "trainer/data/batch_loader.h"
#include "trainer/engine/engine.h"
#include "trainer/metrics/memory_watch.h"
#include "trainer/metrics/reporter.h"
#include "trainer/setup/experiment.h"

namespace trainer {

// The run's checkpoints, as the training loop sees them. Every rank must make the same calls to `save`,
// `confirm`, `finish` and `roll_back`.
class RunStore : public Immovable {
 public:
  // Returns once the state has been copied. A step that is stored already only gets the new `progress`.
  virtual void save(const Progress& progress) = 0;
  // Says that no rank is writing any more, so that the save in progress, if any, can be committed.
  virtual void confirm() = 0;
  // Waits until the save in progress has been committed.
  virtual void finish() = 0;
  // Loads the newest checkpoint up to `step`, stores `edit` of its progress there, and drops the later ones.
  virtual Progress roll_back(int64_t step, const std::function<void(Progress&)>& edit) = 0;

  virtual bool holds(int64_t step) const = 0;
  virtual bool is_writing() = 0;
  // Whether the checkpoints' folder is gone, which only rank 0 may ask. The next save then goes elsewhere,
  // and throws.
  virtual bool is_lost() = 0;
  // How long a save takes, as measured or else as estimated. Only rank 0 knows.
  virtual double save_seconds() const = 0;
};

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
