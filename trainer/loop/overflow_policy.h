// Decides what becomes of a batch whose loss or gradient is not finite: it is repeated, or skipped, or ends
// the run.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "trainer/loop/loop_context.h"

namespace trainer {

bool is_finite(const StepResult& result);

// The batch in question covers the data positions from `position` up to `progress.samples`.
class OverflowPolicy {
 public:
  OverflowPolicy(const LoopContext& context, Progress& progress);

  void on_update();
  // Records the samples of the present batch whose own loss is not finite, where the task can tell.
  void blame(std::vector<int64_t> samples) { culprits_ = std::move(samples); }
  // Whether the batch is to be run again; the scale has then been lowered.
  bool retries(const StepResult& result, int64_t position);
  // Returns whether no lower scale could have helped. If the run may end for it, the progress gets a
  // diagnosis.
  bool skip(const StepResult& result, int64_t position);

  // Whether so many batches were beyond help that the run cannot go on from here.
  bool has_diverged() const;

 private:
  std::string reason_of(const StepResult& result) const;
  // Names the first bad tensor and the samples. Every rank calls it.
  std::string diagnose(const StepResult& result, int64_t position, double scale, bool hopeless) const;

  const LoopContext& context_;
  Progress& progress_;
  bool retry_;
  std::vector<int64_t> culprits_;
};

}  // namespace trainer
