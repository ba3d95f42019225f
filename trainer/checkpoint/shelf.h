// A run's `checkpoints` folder: what is in it, how a checkpoint enters it, and which ones stay.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "trainer/checkpoint/manifest.h"

namespace trainer {

struct Retention {
  int64_t last = 1;
  std::optional<int64_t> every;  // Steps that are a multiple of this.
  int64_t best = 0;
  std::optional<int64_t> good_step;  // The newest checkpoint up to this step stays, for a rollback.
};

// Only one process may call the methods that change it.
class Shelf {
 public:
  explicit Shelf(const std::filesystem::path& run) : folder_(run / "checkpoints") {}

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path folder_of(int64_t step) const;
  std::map<int64_t, std::filesystem::path, std::greater<>> newest_first() const;
  // The steps of those that have a score, from the lowest score up.
  std::vector<int64_t> best_first() const;

  // A new folder to write into. No name is used twice, since other hosts may still take it for the old one.
  std::filesystem::path create_partial() const;
  void remove_partials() const;
  // Adds the manifest to a partial folder whose files are durable, and gives it its name in one step.
  void commit(const std::filesystem::path& partial, const Manifest& manifest) const;
  // Edits a checkpoint's manifest in one step.
  void amend(int64_t step, const std::function<void(Manifest&)>& edit) const;

  // Deletes those up to step `newest` that `retention` does not keep.
  void prune(int64_t newest, const Retention& retention) const;
  void remove_after(int64_t step) const;

 private:
  std::filesystem::path unused_name() const;
  void remove(const std::filesystem::path& checkpoint) const;

  std::filesystem::path folder_;
};

}  // namespace trainer
