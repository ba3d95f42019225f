// The least that a training step's kernels must do, and the least time that this can take.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "core/cost/cost.h"
#include "trainer/setup/parallel_layout.h"

namespace trainer {

// Each rank's even share of the step's work. Communication, offload and idle stages are left out.
struct StepFloor {
  struct Row {
    std::string_view kernel;
    double bytes = 0;
    double operations = 0;
    double milliseconds = 0;  // 0 without rates.
  };

  std::vector<Row> rows;  // One for each kernel, in the order of first use.
  Row total{"TOTAL"};
  std::optional<Rates> rates;  // As the hardware's maker states them, if they are known.
};

// For a task whose samples have one length. `layout` is that of any rank.
StepFloor step_floor(const Config& config, const Task& task, const Hardware& hardware, const Layout& layout);

}  // namespace trainer
