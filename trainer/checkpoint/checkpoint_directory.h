// A run's `checkpoints` folder: what is in it, how a checkpoint enters it, and which ones stay.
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

// The same for all the saves of an attempt, except for `last` and `good_step`.
struct Retention {
  int64_t last = 1;
  std::optional<int64_t> every;  // Steps that are a multiple of this.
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
  // The steps of those that have a score, from the lowest score up.
  std::vector<int64_t> best_first() const;

  // Creates the folder if it is not there. No other method does, so that a save cannot hide its loss.
  void create() const;
  // A new folder to write into. No name is used twice, since other hosts may still take it for the old one.
  std::filesystem::path create_partial() const;
  void remove_partials() const;
  // Adds the manifest to a partial folder whose files are durable, and gives it its name in one step.
  void commit(const std::filesystem::path& partial, const Manifest& manifest);
  // Edits a checkpoint's manifest in one step.
  void amend(int64_t step, const std::function<void(Manifest&)>& edit);

  // A checkpoint is never deleted while this file exists. It lies outside, so that the checkpoint is
  // unchanged.
  std::filesystem::path keep_mark(int64_t step) const;
  void keep_for_good(int64_t step) const;
  // Deletes those up to step `newest` that `retention` does not keep.
  void prune(int64_t newest, const Retention& retention);
  // One that is kept for good is moved aside instead.
  void remove_after(int64_t step);

 private:
  // What the folder holds. It is read once, so that a save costs the same however many checkpoints are kept.
  struct Index {
    std::map<int64_t, std::optional<double>, std::greater<>> scores;  // By step, the newest first.
    std::set<std::pair<double, int64_t>> ranking;                     // Finite scores, with their steps.
    std::set<int64_t> prunable;  // Those not yet found to be kept for good.

    void add(int64_t step, std::optional<double> score);
    void erase(int64_t step);
    // Those that stay for being among the best, or for a rollback.
    std::set<int64_t> chosen(int64_t newest, const Retention& retention) const;
  };

  Index read_index(bool with_scores) const;
  std::filesystem::path unused_name() const;
  void remove(const std::filesystem::path& checkpoint) const;

  std::filesystem::path folder_;
  std::optional<Index> index_;
};

}  // namespace trainer
