// Saves checkpoints while training goes on: every rank writes its parts, and rank 0 commits once all confirm.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <future>
#include <optional>

#include "comm/job.h"
#include "core/companions.h"
#include "trainer/checkpoint/part_writer.h"
#include "trainer/checkpoint/shelf.h"

namespace trainer {

struct SaveReport {
  int64_t step = 0;
  std::filesystem::path folder;
  int64_t bytes = 0;
  double stall_seconds = 0;  // For which rank 0 could not train.
  double seconds = 0;        // Until the checkpoint had its name.
};

struct SaverOptions {
  std::filesystem::path run;
  int64_t buffer_bytes = 0;
  Companions companions;
  std::function<void(const SaveReport&)> on_saved;  // Called on rank 0, on another thread.
};

// Every rank makes the same calls, but for `poll`.
class Saver {
 public:
  Saver(Job& job, Device& device, LogicalState& state, SaverOptions options);

  // About the size of one checkpoint.
  int64_t checkpoint_bytes();

  // Finishes the last save, and returns once the state has been copied. Replicas that differ are an error.
  void begin(Manifest manifest, const Retention& retention);
  // Whether this rank's part has been written and waits to be confirmed. Throws if a commit has failed.
  bool poll();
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

  void commit(Pending save) const;

  Job& job_;
  LogicalState& state_;
  SaverOptions options_;
  Shelf shelf_;
  PartWriter writer_;
  std::optional<Pending> pending_;
  std::future<void> commit_;  // Last, so that it is waited for first.
};

}  // namespace trainer
