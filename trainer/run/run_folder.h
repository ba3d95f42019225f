// A run's folder, as the leader sees it: locked against a second live run, and untouched until training
// begins.
#pragma once

#include <filesystem>
#include <mutex>
#include <optional>
#include <string>

#include "core/io/watched_path.h"
#include "trainer/checkpoint/checkpoint.h"
#include "trainer/config/config.h"
#include "trainer/metrics/metrics_log.h"
#include "trainer/run/folder_lock.h"

namespace trainer {

class RunFolder {
 public:
  // With `fresh`, a run that is there is ignored now, and moved aside by `begin`.
  RunFolder(std::filesystem::path path, bool fresh);

  // Returns the settings of an earlier session, which matter if it left no checkpoint.
  std::optional<Config> saved_config() const;

  const PastAttempts& past() const { return past_; }
  // Refuses to start again a run that has saved or finished but has no checkpoint now, and warns of other
  // records that will be dropped. `resumed_step` is that of the run's own checkpoint, if it has one.
  void check_records(std::optional<int64_t> resumed_step) const;

  // Creates the folder and writes config.yaml. A run that holds its own training `data` is not moved aside.
  void begin(const Config& config, const std::vector<Fingerprint>& data);
  std::filesystem::path metrics_file() const { return path_ / "metrics.jsonl"; }

  // The remaining methods may be called only after `begin`.
  bool is_held() const { return lock_->is_held(); }
  void check_lock() const;
  void release() { lock_->release(); }
  // Returns what has happened to the folder or to checkpoints/, if either has ever been seen out of its
  // place. Any thread may call it.
  std::optional<std::string> lost_reason();
  // Returns where a lost folder is now, if a checkpoint can safely go there.
  std::optional<std::filesystem::path> usable_location() const;
  // Makes a new run folder beside a lost one that has no usable location.
  std::filesystem::path create_rescue_folder(const Config& config) const;

 private:
  std::filesystem::path config_file() const { return path_ / "config.yaml"; }
  bool holds_run() const;

  std::filesystem::path path_;
  bool fresh_;
  PastAttempts past_;
  std::optional<FolderLock> lock_;
  std::optional<WatchedPath> watched_folder_;
  std::optional<WatchedPath> watched_checkpoints_;
  std::mutex lost_mutex_;
  std::optional<std::string> lost_reason_;
};

}  // namespace trainer
