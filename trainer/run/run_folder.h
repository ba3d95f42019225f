// A run's folder, as the leader sees it: locked against a second live run, and untouched until training
// begins.
#pragma once

#include <filesystem>
#include <optional>

#include "trainer/checkpoint/checkpoint.h"
#include "trainer/config/config.h"
#include "trainer/run/folder_lock.h"

namespace trainer {

class RunFolder {
 public:
  // With `fresh`, a run that is there is ignored now, and moved aside by `begin`.
  RunFolder(std::filesystem::path path, bool fresh);

  // The settings of an earlier attempt, for when it left no checkpoint.
  std::optional<Config> saved_config() const;

  // The step at which the latest attempt finished, or 0 if it did not.
  int64_t finished_step() const;

  // Creates the folder and writes config.yaml. A run that holds its own training `data` is not moved aside.
  void begin(const Config& config, const std::vector<Fingerprint>& data);
  std::filesystem::path metrics_file() const { return path_ / "metrics.jsonl"; }

  // These come after `begin`.
  bool is_held() const { return lock_->is_held(); }
  void check_lock() const;
  void release() { lock_->release(); }

 private:
  std::filesystem::path config_file() const { return path_ / "config.yaml"; }
  bool holds_run() const;

  std::filesystem::path path_;
  bool fresh_;
  std::optional<FolderLock> lock_;
};

}  // namespace trainer
