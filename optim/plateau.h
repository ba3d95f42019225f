// What ReduceLROnPlateau remembers: whether a metric, reported once an epoch, has stopped improving.
#pragma once

#include <cstdint>
#include <optional>

namespace trainer {

struct Schedule;

struct PlateauState {
  int64_t plateaus = 0;
  std::optional<double> best;
  int64_t bad_epochs = 0;
  int64_t cooldown_left = 0;

  int64_t epochs = 0;   // The epochs that had finished at the last report.
  double loss_sum = 0;  // The summed loss of the updates since the last report.
  int64_t updates = 0;

  void report(const Schedule& schedule, double metric);
};

}  // namespace trainer
