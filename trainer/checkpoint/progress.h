// Holds the counters and meters that a checkpoint keeps beside the tensors, which say how far a run has come.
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
  // The losses and gradient norms are those of the latest updates that were not outliers.
  std::vector<double> losses;
  std::vector<double> norms;
  int64_t outliers = 0;  // This counts consecutive outliers.
  // The weights of `good_step` are the latest known to give a normal loss, on the batch at `good_position`.
  std::optional<int64_t> good_step;
  int64_t good_position = 0;
  int64_t rollbacks = 0;
  // Each range includes its first and its last position.
  std::vector<std::pair<int64_t, int64_t>> skip_positions;
};

struct Progress {
  int64_t step = 0;     // This counts the updates that were applied.
  int64_t samples = 0;  // This is the data position, which also counts the samples of skipped batches.
  int64_t tokens = 0;   // This counts the tokens in the loss of the applied updates.
  int64_t skips = 0;
  int64_t hopeless_skips = 0;  // This counts consecutive skips with no lower loss scale left to try.
  std::string diagnosis;       // This describes a batch since the last update that may end the run.
  std::optional<double> first_loss;
  std::map<std::string, double> val_losses;  // These are empty unless this step was validated.
  // These exist if the task ranks by another metric than the loss.
  std::map<std::string, double> val_scores;
  std::optional<double> score;  // Checkpoints are ranked by this mean over the validation sets.
  std::optional<double> best_score;
  // A branch that reset its step or sample count began at this origin. A length in epochs is measured from
  // there.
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
