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
#include "trainer/report/reporter.h"

namespace trainer {

struct SaverOptions {
  std::filesystem::path run;
  int64_t buffer_bytes = 0;
  Companions companions;
  std::function<void(const SaveReport&)> on_saved;  // Called on rank 0, on another thread.
};

// Every rank makes the same calls, but for `is_writing`.
class Saver {
 public:
  Saver(Job& job, Device& device, LogicalState& state, SaverOptions options);

  // About the size of one checkpoint.
  int64_t checkpoint_bytes();

  // Finishes the last save, and returns once the state has been copied. Replicas that differ are an error.
  void begin(Manifest manifest, const Retention& retention);
  // Whether this rank's part is still on its way to the disk. Throws if a commit has failed.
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

  // Gives back the space of a checkpoint that `write` fails to write.
  void or_discard(const std::filesystem::path& partial, const std::function<void()>& write);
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
