#include <sched.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <csignal>
#include <sstream>

#include "comm/job/processors.h"
#include "tests/comm/process.h"

namespace trainer::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;

auto lines_in(const std::string& text) { return std::ranges::count(text, '\n'); }

std::string errors_of(const std::vector<Outcome>& outcomes) {
  std::string errors;
  for (const Outcome& outcome : outcomes) errors += outcome.err;
  return errors;
}

std::vector<int> workers_of(const Process& launcher) {
  std::istringstream words(launcher.wait_for_output("ready"));
  std::vector<int> workers;
  for (int pid = 0; words >> pid;) workers.push_back(pid);
  REQUIRE(workers.size() == 3);
  return workers;
}

TEST_CASE("a job of one needs no launcher") {
  CHECK(run("job_probe 1 greet a").out == "none 0/1: a0\n");
  const Outcome failed = run("job_probe 1 throw 0");
  CHECK(failed.status == 3);
  CHECK(failed.out == "buffered 0\nhook 3: the loss diverged\n");
  CHECK(failed.err == "error: the loss diverged\n");
}

TEST_CASE("large, binary and empty messages arrive intact") {
  const Outcome outcome = run("job_probe 3 large");
  CHECK(outcome.err.empty());
  CHECK(outcome.status == 0);
}

TEST_CASE("after finish, ranks exit freely") {
  const Outcome outcome = run("job_probe 3 linger");
  CHECK(outcome.out == "lingered\n");
  CHECK(outcome.err.empty());
  CHECK(outcome.status == 0);
}

TEST_CASE("one rank's error ends all with its status, and is printed once with rank and host") {
  const std::vector<Outcome> outcomes = run_unsupervised(3, "job_probe 1 throw 2");
  CHECK(errors_of(outcomes) == blamed_on(2) + "the loss diverged (phase: training)\n");
  CHECK_THAT(outcomes[0].out, ContainsSubstring("hook 3: rank 2 on "));
  CHECK(outcomes[1].out == "buffered 1\n");
  CHECK(outcomes[2].out == "buffered 2\n");
  for (const Outcome& outcome : outcomes) CHECK(outcome.status == 3);
}

TEST_CASE("an error of the leader, or of every rank, appears once and blames nobody") {
  const Outcome outcome = run(GENERATE("job_probe 3 throw 0", "job_probe 3 throw all"));
  CHECK(outcome.err == "error: the loss diverged\n");
  CHECK(outcome.status == 3);
}

TEST_CASE("with no launcher to help, a death ends the other ranks and is printed once") {
  const int victim = GENERATE(0, 2);
  const std::string manner = GENERATE(" kill", " exit");
  const std::vector<Outcome> outcomes =
      run_unsupervised(4, "job_probe 1 die " + std::to_string(victim) + manner);
  CHECK_THAT(errors_of(outcomes), StartsWith(blamed_on(victim) + "the process died"));
  CHECK_THAT(errors_of(outcomes), ContainsSubstring("(phase: training)"));
  CHECK(lines_in(errors_of(outcomes)) == 1);
  if (victim != 0) CHECK_THAT(outcomes[0].out, StartsWith("hook 1: rank 2 on "));
  for (int rank = 0; rank < 4; ++rank) {
    if (rank != victim) CHECK(outcomes[rank].status == 1);
  }
}

TEST_CASE("the built-in launcher says once how a rank died") {
  const int victim = GENERATE(0, 1);
  const Outcome killed = run("job_probe 3 die " + std::to_string(victim) + " kill");
  CHECK_THAT(killed.err, StartsWith(blamed_on(victim) + "killed by signal 9"));
  CHECK(lines_in(killed.err) == 1);
  CHECK(killed.status == 1);
  const Outcome exited = run("job_probe 3 die " + std::to_string(victim) + " exit");
  CHECK(exited.err == blamed_on(victim) + "exited with status 0 before the job finished (phase: training)\n");
  CHECK(exited.status == 1);
}

TEST_CASE("the built-in launcher ends ranks that wait for one that failed before joining") {
  const Outcome outcome = run("job_probe 3 greet a", {"PROBE_ABSENT_RANK=1"});
  CHECK(outcome.err == "error: absent\n");
  CHECK(outcome.status == 2);
}

TEST_CASE("ranks that make different calls are named") {
  const Outcome outcome = run("job_probe 2 out-of-step");
  CHECK_THAT(outcome.err, ContainsSubstring("rank 0 called barrier and rank 1 called finish"));
  CHECK(outcome.status == 1);
}

TEST_CASE("no worker outlives its launcher") {
  const int signal = GENERATE(SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGKILL);
  Process launcher("job_probe 3 wait");
  const std::vector<int> workers = workers_of(launcher);
  launcher.signal(signal);
  const Outcome outcome = launcher.wait();
  CHECK(outcome.status == (signal == SIGKILL ? -signal : 128 + signal));
  CHECK(outcome.err.empty());
  for (const int worker : workers) CHECK_NOTHROW(wait_until_gone(worker));
}

TEST_CASE("two ranks on one GPU are named") {
  CHECK(run("job_probe 3 gpus GPU-a GPU-b GPU-c").status == 0);
  const Outcome outcome = run("job_probe 3 gpus GPU-a GPU-b GPU-a");
  CHECK_THAT(outcome.err, StartsWith("error: ranks 0 and 2 both hold GPU GPU-a on "));
  CHECK(lines_in(outcome.err) == 1);
  CHECK(outcome.status == 2);
}

TEST_CASE("threads follow the affinity mask and the local ranks, not OMP_NUM_THREADS") {
  cpu_set_t mask;
  REQUIRE(::sched_getaffinity(0, sizeof(mask), &mask) == 0);
  const double processors =
      std::min<double>(CPU_COUNT(&mask), processor_quota().value_or(ProcessorQuota{CPU_SETSIZE}).processors);
  const auto line = [&](int ranks) {
    return std::to_string(std::max(static_cast<int>(processors / ranks), 1)) + " threads\n";
  };
  CHECK(run("job_probe 1 threads", {"OMP_NUM_THREADS=1"}).out == line(1));
  CHECK(run("job_probe 2 threads", {"OMP_NUM_THREADS=999"}).out == line(2) + line(2));
}

}  // namespace
}  // namespace trainer::testing
