// How far a run has come: the counters and meters that a checkpoint keeps beside the tensors.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace trainer {

struct Progress {
  int64_t step = 0;     // Updates applied.
  int64_t samples = 0;  // The data position: samples drawn, those of skipped batches too.
  int64_t tokens = 0;   // Targets scored in applied updates.
  int64_t skips = 0;
  int64_t hopeless_skips = 0;  // In a row, with no lower loss scale to try.
  std::optional<double> first_loss;
  std::map<std::string, double> val_losses;  // Of this step's weights, if they were validated.
  std::optional<double> score;               // The one number of those by which checkpoints are ranked.
};

}  // namespace trainer
