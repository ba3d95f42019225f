// Saves checkpoints while training goes on: every rank writes its parts, and rank 0 commits once all confirm.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <future>
#include <optional>

#include "comm/job/job.h"
#include "core/companions.h"
#include "trainer/checkpoint/checkpoint_directory.h"
#include "trainer/checkpoint/part_writer.h"
#include "trainer/metrics/reporter.h"

namespace trainer {

struct SaverOptions {
  std::filesystem::path run;
  int64_t buffer_bytes = 0;
  Companions companions;
  std::function<void(const SaveReport&)> on_saved;  // This is called on rank 0, on another thread.
  // This is called on rank 0, on any thread. While it returns true, a save is dropped where it would
  // otherwise fail, so that the caller can still save the state elsewhere.
  std::function<bool()> folder_is_lost;
};

// Every rank must make the same calls in the same order, except for `is_writing`.
class Saver {
 public:
  Saver(Job& job, Device& device, StateDict& state, SaverOptions options);

  CheckpointDirectory& directory() { return directory_; }
  // Later saves go to another run folder. No save may be in progress.
  void move_to(const std::filesystem::path& run) { directory_ = CheckpointDirectory(run); }

  // Returns the approximate size of one checkpoint.
  int64_t checkpoint_bytes();

  // Finishes the last save, and returns once the state has been copied. Replicas that differ are an error.
  void begin(Manifest manifest, const Retention& retention);
  // Finishes the last save, and gives the checkpoint of that step the new manifest. Returns false if there is
  // no such checkpoint.
  bool amend(Manifest manifest, const Retention& retention);
  // Returns whether this rank's part is still on its way to the disk. Throws if a commit has failed.
  bool is_writing();
  // Waits for every rank's part, and has rank 0 commit in the background.
  void confirm();
  // Waits until the save in progress, if any, is committed.
  void finish();

 private:
  using Clock = std::chrono::steady_clock;

  struct Pending {
    Manifest manifest;
    Retention retention;
    std::filesystem::path partial;
    Clock::time_point start;
    Clock::duration stall{};
  };

  // Runs on rank 0. It leaves out `action`, or drops its error, if the folder is lost.
  void unless_lost(const std::function<void()>& action) const;
  // Returns every rank's files, or nothing if the save is dropped.
  std::optional<std::vector<FileDigest>> collect_files(const std::filesystem::path& partial);
  void commit(Pending& save);

  Job& job_;
  StateDict& state_;
  SaverOptions options_;
  CheckpointDirectory directory_;
  PartWriter writer_;
  std::optional<Pending> pending_;
  std::future<void> commit_;  // It is declared last, so that it ends before the members that it uses.
};

}  // namespace trainer
