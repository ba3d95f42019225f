// What a run is to compute, whatever the hardware: the config, resolved against its model and its data.
#pragma once

#include <cstdint>
#include <optional>

#include "optim/schedule.h"
#include "trainer/checkpoint/progress.h"
#include "trainer/tasks/run_length.h"
#include "trainer/tasks/task.h"

namespace trainer {

struct Experiment {
  Config config;  // With the model's shape and the tokenizer filled in.
  Task task;
  RunLength length;
  int64_t last_step = 0;  // Were no batch skipped.
  Schedule schedule;

  bool is_validated(const Progress& progress) const;
};

// `origin` is the model that model.from names, and `progress` that of the checkpoint to go on from.
Experiment resolve_experiment(Config config, const std::optional<StoredModel>& origin,
                              const Progress& progress = {});

}  // namespace trainer
