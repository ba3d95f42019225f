#include "tests/comm/collective_checks.h"

#include <fmt/format.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>

namespace trainer::testing {

void check_sums(const std::string& probe, int ranks, const std::string& counts) {
  CAPTURE(ranks);
  const std::string command = fmt::format("{} {} sum {}", probe, ranks, counts);
  const Outcome first = run(command);
  CAPTURE(first.out, first.err);
  CHECK(first.err.empty());
  CHECK(first.status == 0);
  CHECK(std::ranges::count(first.out, '\n') == std::ranges::count(counts, ' ') + 1);
  CHECK(run(command, {"CUDA_SIM_SEED=2"}).out == first.out);
}

void check_groups(const std::string& probe) {
  for (const char* grid :
       {" 1 grid 1 0 5", " 2 grid 2 0 1 300001", " 3 grid 2 1 2 1025", " 8 grid 4 1 3000"}) {
    const Outcome outcome = run(probe + grid);
    CAPTURE(grid);
    CHECK(outcome.out + outcome.err == "right\n");
    CHECK(outcome.status == 0);
  }
}

void check_failures(const std::string& probe) {
  for (const int victim : {0, 2}) {
    std::string printed;
    const std::vector<Outcome> outcomes =
        run_unsupervised(3, fmt::format("{} 1 desert {} kill", probe, victim));
    for (const Outcome& outcome : outcomes) printed += outcome.out + outcome.err;
    CAPTURE(victim, printed);
    CHECK(printed.starts_with(blamed_on(victim) + "the process died"));
    CHECK(std::ranges::count(printed, '\n') == 1);
    CHECK(outcomes[1].status == 1);
  }
  for (const auto& [scenario, collectives] : {std::pair{" 2 desert 1 throw", 1}, {" 2 unwind", 2}}) {
    const Outcome outcome = run(probe + scenario);
    CAPTURE(scenario, outcome.out, outcome.err);
    CHECK((outcome.out + outcome.err)
              .starts_with(blamed_on(1) +
                           fmt::format("a bad token (phase: starting, collective {})\n", collectives)));
    CHECK(std::ranges::count(outcome.err, '\n') == 1);
    CHECK(outcome.status == 2);
  }
}

void check_stalls(const std::string& probe) {
  const Outcome outcome = run(probe + " 3 stray", {"TRAINER_STALL_TIMEOUT=2"});
  CHECK(outcome.err ==
        blamed_on(1) +
            "is out of step, and the job made no progress for 2 s: rank 0 waits for a collective "
            "(phase: training, collective 2), but rank 1 for a control message (phase: saving, "
            "collective 1)\n");
  CHECK(outcome.status == 1);
}

void check_signals(const std::string& probe) {
  const Outcome outcome = run(probe + " 2 signals");
  CHECK((outcome.out + outcome.err).empty());
  CHECK(outcome.status == 0);
}

void check_late_teardown(const std::string& probe) {
  const Outcome outcome = run(probe + " 3 outlive");
  CAPTURE(outcome.out, outcome.err);
  CHECK((outcome.out + outcome.err).empty());
  CHECK(outcome.status == 0);
}

}  // namespace trainer::testing
