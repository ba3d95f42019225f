// Finds the rank that the others wait for.
#pragma once

#include <optional>

#include "comm/job/job.h"
#include "trainer/metrics/reporter.h"

namespace trainer {

// Every rank calls it with the time of its step that it did not spend waiting for others. Only the leader of
// several ranks gets an answer, and only it waits.
std::optional<SlowestRank> find_slowest_rank(Job& job, double busy_ms);

}  // namespace trainer
