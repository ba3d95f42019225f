// Holds what a task measures beside the loss, such as a word error rate. The values of micro-batches, ranks
// and steps add up.
#pragma once

#include <cstdint>
#include <vector>

namespace trainer {

// A metric is `amount` as a percentage of `basis` or, if the basis has no name, `amount` per second. The
// names are string literals.
struct Metric {
  const char* name = "";
  const char* basis_name = nullptr;
  double amount = 0;
  double basis = 0;

  bool is_rate() const { return basis_name == nullptr; }
  double percent() const { return 100 * amount / basis; }
};

struct TaskMetrics {
  std::vector<Metric> metrics;       // The first metric, if any, ranks checkpoints, and lower is better.
  std::vector<int64_t> bad_samples;  // These samples had a loss that is not finite.
};

}  // namespace trainer
