// The frame of a test program that runs as the ranks of a job, the way the trainer does:
//   PROBE RANKS SCENARIO [ARGUMENT...]
// It starts RANKS copies of itself unless a launcher started it. PROBE_NODES, PROBE_NODE_RANK, PROBE_PORT
// and PROBE_RESTARTS are the launcher's options, and a restart drops the argument "once". The rank in
// PROBE_ABSENT_RANK fails before the rendezvous.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "comm/job/job.h"

namespace trainer::testing {

using Arguments = std::vector<std::string>;
using Scenarios = std::map<std::string, std::function<void(Job&, const Arguments&)>>;

// Each program defines its own.
Scenarios scenarios();

// Prints a line at once.
void say(const std::string& line);

// Fails the job unless `condition` holds.
void expect(bool condition, const std::string& what);

[[noreturn]] void idle();

}  // namespace trainer::testing
