// What every communicator must do, checked through the probe program that is linked to it.
#pragma once

#include "tests/comm/process.h"

namespace trainer::testing {

// Sums are right, and their bits the same on every rank and in two runs, with nothing else printed.
void check_sums(const std::string& probe, int ranks, const std::string& counts);

// Every operation is right in every type, on the overlapping groups of a grid of ranks.
void check_groups(const std::string& probe);

// A rank that fails or dies ends the others inside a collective, and is the only cause reported.
void check_failures(const std::string& probe);

// A rank that leaves out a collective is named.
void check_stalls(const std::string& probe);

// Stop signals that interrupt any thread, at any time, harm nothing.
void check_signals(const std::string& probe);

// Ranks may leave after the job's end, before the others have destroyed their communicators.
void check_late_teardown(const std::string& probe);

}  // namespace trainer::testing
