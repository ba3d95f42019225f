// Moves a run's whole state between one rank and the run's checkpoints.
#pragma once

#include <atomic>
#include <optional>

#include "comm/job.h"
#include "trainer/checkpoint/saver.h"
#include "trainer/run/run_store.h"
#include "trainer/run/start.h"
#include "trainer/run/worker.h"

namespace trainer {

class Checkpointer final : public RunStore {
 public:
  Checkpointer(Job& job, Start& start, Worker& worker, LossScaler& scaler, Reporter& reporter);

  // Loads what the attempt starts from, and returns a line on it for the console.
  std::string load();
  // Refuses a folder that has no room for a checkpoint, or that some rank does not see.
  void check_folder();

  void save(const Progress& progress) override;
  void confirm() override { saver_.confirm(); }
  void finish() override { saver_.finish(); }
  Progress roll_back(int64_t step, const std::function<void(Progress&)>& edit) override;

  bool holds(int64_t step) const override { return newest_step_ == step; }
  bool is_writing() override;
  double save_seconds() const override { return save_seconds_; }

 private:
  void restore(const Checkpoint& checkpoint, bool with_optimizer, bool with_data);
  void check_space(int64_t bytes) const;
  void check_shared();

  Job& job_;
  Start& start_;
  const Config& config_;
  Worker& worker_;
  LossScaler& scaler_;
  Shelf shelf_;
  std::optional<int64_t> newest_step_;  // Of this run's own checkpoints.
  std::atomic<double> save_seconds_ = 0;
  Saver saver_;
};

}  // namespace trainer
