// The least that a training step's kernels must do, and the roofline time that this takes.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "core/cost/cost.h"

namespace trainer {

// A rank's work, as the mean over the pipeline's stages. Communication, offload and idle time are left out.
struct Roofline {
  struct Row {
    std::string_view kernel;
    double bytes = 0;
    double operations = 0;
    double milliseconds = 0;  // This stays 0 without rates.
  };

  void add(const Cost& cost, double share);

  std::vector<Row> rows;  // One for each kernel, in the order of first use.
  Row total{"TOTAL"};
  std::optional<Rates> rates;  // The peak rates that the hardware's maker states, if they are known.
};

}  // namespace trainer
