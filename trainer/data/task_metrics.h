// What a task measures beside the loss. Tallies of micro-batches, ranks and steps add up.
#pragma once

#include <cstdint>
#include <vector>

namespace trainer {

// An amount as a percentage of a basis or, if that has no name, per second. The names are literals.
struct Metric {
  const char* name = "";
  const char* basis_name = nullptr;
  double amount = 0;
  double basis = 0;

  bool is_rate() const { return basis_name == nullptr; }
  double percent() const { return 100 * amount / basis; }
};

struct TaskMetrics {
  std::vector<Metric> figures;       // The first, if any, ranks checkpoints: lower is better.
  std::vector<int64_t> bad_samples;  // Those whose own loss is not finite.
};

using Figure = Metric;
using Tally = TaskMetrics;

}  // namespace trainer
