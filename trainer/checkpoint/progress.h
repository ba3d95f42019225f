// How far a run has come: the counters and meters that a checkpoint keeps beside the tensors.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "optim/plateau.h"

namespace trainer {

struct SpikeState {
  std::vector<double> losses;  // Of the latest normal updates, like the next.
  std::vector<double> norms;
  int64_t outliers = 0;  // In a row.
  // The latest weights known to give a normal loss, and the position of the batch that they gave it on.
  std::optional<int64_t> good_step;
  int64_t good_position = 0;
  int64_t rollbacks = 0;
  std::vector<std::pair<int64_t, int64_t>> skip_positions;  // Each from the first to the last.
};

struct Progress {
  int64_t step = 0;     // Updates applied.
  int64_t samples = 0;  // The data position: samples drawn, those of skipped batches too.
  int64_t tokens = 0;   // Targets scored in applied updates.
  int64_t skips = 0;
  int64_t hopeless_skips = 0;  // In a row, with no lower loss scale to try.
  std::string diagnosis;       // Of a batch since the last update, if the run may end for it.
  std::optional<double> first_loss;
  std::map<std::string, double> val_losses;  // Of this step's weights, if they were validated.
  std::map<std::string, double> val_scores;  // Where a task ranks by something else than the loss.
  std::optional<double> score;               // The one number of those by which checkpoints are ranked.
  std::optional<double> best_score;
  // Where a branch that reset one of the two counts began. A length in epochs is measured from there.
  int64_t origin_step = 0;
  int64_t origin_samples = 0;
  PlateauState plateau;
  SpikeState spikes;

  void count_update(double loss, int64_t scored_targets) {
    ++step;
    tokens += scored_targets;
    if (!first_loss) first_loss = loss;
    val_losses.clear();
    val_scores.clear();
    score.reset();
    diagnosis.clear();
    plateau.loss_sum += loss;
    ++plateau.updates;
  }
};

inline std::optional<double> mean_over_sets(const std::map<std::string, double>& values) {
  double sum = 0;
  for (const auto& [set, value] : values) sum += value;
  return values.empty() ? std::nullopt : std::optional(sum / static_cast<double>(values.size()));
}

}  // namespace trainer
