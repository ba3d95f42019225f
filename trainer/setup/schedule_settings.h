// Turns the `optim.sched` keys into a schedule.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "optim/schedule.h"
#include "trainer/config/config.h"

namespace trainer {

// `run_steps` is the schedule's length if no key gives one. Phases that do not fit are refused.
Schedule resolve_schedule(const Config& config, int64_t run_steps);

// Returns the last step before a final decay that follows a constant rate. A longer run can branch from it.
std::optional<int64_t> decay_start(const Schedule& schedule);

std::string describe(const Schedule& schedule);

}  // namespace trainer
