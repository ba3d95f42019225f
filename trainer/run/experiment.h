// What a run is to compute, whatever the hardware: the config, resolved against its model and its data.
#pragma once

#include <cstdint>
#include <optional>

#include "optim/schedule.h"
#include "trainer/checkpoint/progress.h"
#include "trainer/run/task.h"

namespace trainer {

// A run ends at the first limit that it reaches.
struct RunLength {
  RunLength() = default;
  RunLength(const Config& config, int64_t epoch_samples);

  // Were no batch skipped from here on.
  int64_t steps_left(int64_t step, int64_t samples) const;

  int64_t max_steps = 0;
  int64_t max_samples = 0;
  int64_t batch_size = 1;
};

struct Experiment {
  Config config;  // With the model's shape and the tokenizer filled in.
  Task task;
  RunLength length;
  int64_t last_step = 0;  // Were no batch skipped.
  Schedule schedule;

  // Those that are finished at a data position.
  int64_t epochs_at(int64_t position) const { return position / task.train->size(); }
  bool is_validated(const Progress& progress) const;
};

// `origin` is the model that model.from names, and `progress` that of the checkpoint to go on from.
Experiment resolve_experiment(Config config, const std::optional<StoredModel>& origin,
                              const Progress& progress = {});

}  // namespace trainer
