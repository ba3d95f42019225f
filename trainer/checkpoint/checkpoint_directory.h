// Manages a run's `checkpoints` folder: lists it, commits new checkpoints, and prunes old ones.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "trainer/checkpoint/manifest.h"

namespace trainer {

// Says which checkpoints to keep. Only `last` and `good_step` may change between the saves of one attempt.
struct Retention {
  int64_t last = 1;
  std::optional<int64_t> every;  // Steps that are a multiple of this stay.
  int64_t best = 0;
  std::optional<int64_t> good_step;    // The newest checkpoint up to this step stays, for a rollback.
  std::optional<int64_t> decay_start;  // The checkpoint of this step stays, for a longer run to branch from.
};

// Only one process may call the methods that change it.
class CheckpointDirectory {
 public:
  explicit CheckpointDirectory(const std::filesystem::path& run) : folder_(run / "checkpoints") {}

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path folder_of(int64_t step) const;
  std::map<int64_t, std::filesystem::path, std::greater<>> newest_first() const;
  // Returns the steps of the checkpoints that have a score, from the lowest score up.
  std::vector<int64_t> best_first() const;

  // Creates the folder if it is not there. No other method does, so that a save cannot hide its loss.
  void create() const;
  // Creates a folder to write a checkpoint into. No name is used twice, since other hosts may have cached the
  // old folder of that name.
  std::filesystem::path create_partial() const;
  void remove_partials() const;
  // Adds the manifest to a partial folder whose files are durable, and gives it its name in one step.
  void commit(const std::filesystem::path& partial, const Manifest& manifest);
  // Edits a checkpoint's manifest in one step.
  void amend(int64_t step, const std::function<void(Manifest&)>& edit);

  // A checkpoint is never deleted while this file exists. The file lies outside the checkpoint, which
  // therefore stays unchanged.
  std::filesystem::path keep_mark(int64_t step) const;
  void keep_for_good(int64_t step) const;
  // Deletes the checkpoints up to step `newest` that `retention` does not keep.
  void prune(int64_t newest, const Retention& retention);
  // Deletes the checkpoints after `step`, but moves aside any that is kept for good.
  void remove_after(int64_t step);

 private:
  // Lists what the folder holds. It is read once, so that a save costs the same however many checkpoints are
  // kept.
  struct Index {
    std::map<int64_t, std::optional<double>, std::greater<>> scores;  // The key is the step.
    std::set<std::pair<double, int64_t>> ranking;  // Only finite scores are ranked, each with its step.
    std::set<int64_t> prunable;                    // These steps are not yet known to be kept for good.

    void add(int64_t step, std::optional<double> score);
    void erase(int64_t step);
    // Returns the steps that stay for being among the best, or for a rollback.
    std::set<int64_t> chosen(int64_t newest, const Retention& retention) const;
  };

  Index read_index(bool with_scores) const;
  std::filesystem::path unused_name() const;
  void remove(const std::filesystem::path& checkpoint) const;

  std::filesystem::path folder_;
  std::optional<Index> index_;
};

}  // namespace trainer
