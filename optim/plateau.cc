#include "optim/plateau.h"

#include <cmath>

#include "optim/schedule.h"

namespace trainer {
namespace {

bool improves(const Schedule& schedule, double metric, double best) {
  const double margin = schedule.threshold * (schedule.threshold_mode == "rel" ? best : 1);
  return schedule.mode == "max" ? metric > best + margin : metric < best - margin;
}

}  // namespace

void PlateauState::report(const Schedule& schedule, double metric) {
  if (std::isfinite(metric) && (!best || improves(schedule, metric, *best))) {
    best = metric;
    bad_epochs = 0;
  } else {
    ++bad_epochs;
  }
  if (cooldown_left > 0) {
    --cooldown_left;
    bad_epochs = 0;
  }
  if (bad_epochs > schedule.patience) {
    ++plateaus;
    cooldown_left = schedule.cooldown;
    bad_epochs = 0;
  }
}

}  // namespace trainer
