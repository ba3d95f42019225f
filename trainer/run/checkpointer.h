// Moves a run's whole state between one rank and the run's checkpoints.
#pragma once

#include <atomic>
#include <optional>

#include "comm/job/job.h"
#include "trainer/checkpoint/saver.h"
#include "trainer/loop/loop_context.h"
#include "trainer/run/resume_point.h"
#include "trainer/setup/rank_context.h"

namespace trainer {

class Checkpointer final : public RunStore {
 public:
  Checkpointer(Job& job, ResumePoint& resume, RankContext& rank, LossScaler& scaler, Reporter& reporter);

  // Loads what the session starts from, and returns a line on it for the console.
  std::string load();
  // Refuses a folder that has no room for a checkpoint, or that some rank does not see.
  void check_folder();
  // If the run's folder or checkpoints/ is lost, saves where that is still possible, and throws the cause.
  void stop_if_lost(const Progress& progress);

  void save(const Progress& progress) override;
  void confirm() override { saver_.confirm(); }
  void finish() override { saver_.finish(); }
  Progress roll_back(int64_t step, const std::function<void(Progress&)>& edit) override;

  bool holds(int64_t step) const override { return newest_step_ == step; }
  bool is_writing() override;
  bool is_lost() override { return resume_.folder->lost_reason().has_value(); }
  double save_seconds() const override { return save_seconds_; }

 private:
  void restore(const Checkpoint& checkpoint, bool with_optimizer, bool with_data);
  void check_space(int64_t bytes);
  void check_shared();
  void write(const Progress& progress, const Retention& retention);
  // Returns the run folder that it saved to.
  std::string rescue(const Progress& progress);

  Job& job_;
  ResumePoint& resume_;
  const Config& config_;
  RankContext& rank_;
  std::optional<BaseReference> base_;  // Only a LoRA run has one.
  LossScaler& scaler_;
  Reporter& reporter_;
  bool rescuing_ = false;
  std::optional<int64_t> newest_step_;  // The step of this run's newest checkpoint.
  std::atomic<double> save_seconds_ = 0;
  Saver saver_;
};

}  // namespace trainer
