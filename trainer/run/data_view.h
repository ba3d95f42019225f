// Finds the samples that a run took, or will take, at any step. It needs no device and changes nothing in the
// run.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "trainer/checkpoint/checkpoint.h"
#include "trainer/metrics/metrics_log.h"
#include "trainer/setup/experiment.h"

namespace trainer {

class DataView {
 public:
  // Data positions, from `first` up to but not including `end`.
  struct Span {
    int64_t first = 0;
    int64_t end = 0;
  };

  explicit DataView(Config config);

  const Task& task() const { return task_; }
  // The model that gave the tokenizer and the shape, if model.from is set.
  const std::optional<std::string>& model_name() const { return model_name_; }
  // Returns a step's positions from the run's records. For a step that the run has not reached, it assumes
  // that no more batches are skipped.
  Span step(int64_t step) const;
  Span batch_at(int64_t position) const;
  // Sets the order to what it was at this position. Call it once.
  void go_to(int64_t position);

 private:
  RecordedStep last_known(int64_t step) const;
  int64_t step_over(int64_t position) const;
  int64_t next_skipped(int64_t position) const;
  Span batch_between(int64_t first, int64_t end) const;

  Config config_;
  bool follows_run_ = true;  // It is false if run.dir holds a run that started from another model.
  std::optional<std::string> model_name_;
  std::vector<Manifest> saved_;  // The manifests of the run's checkpoints, the newest first.
  Task task_;
  RunLength length_;
  std::vector<Span> skipped_;  // The ranges are sorted by their first position.
};

}  // namespace trainer
