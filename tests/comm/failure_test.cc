// Frozen and stalled ranks, stop signals, restarts, and the built-in launcher on several nodes.
#include <fmt/format.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <csignal>
#include <sstream>

#include "comm/health/stall_diagnosis.h"
#include "tests/comm/process.h"

namespace trainer::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::EndsWith;
using Catch::Matchers::StartsWith;

int count_of(const std::string& text, const std::string& part) {
  int count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

std::vector<int> ranks_of(const Process& launcher) {
  std::istringstream words(launcher.wait_for_output("ready"));
  std::vector<int> pids;
  for (int pid = 0; words >> pid;) pids.push_back(pid);
  return pids;
}

Strings node(int rank, int nodes, int port, Strings more = {}) {
  more.insert(more.end(), {fmt::format("PROBE_NODE_RANK={}", rank), fmt::format("PROBE_NODES={}", nodes),
                           fmt::format("PROBE_PORT={}", port)});
  return more;
}

TEST_CASE("a frozen rank is named once, with its phase, and is not left behind") {
  Process leader_frozen("job_probe 3 freeze 0", {"TRAINER_HEARTBEAT_TIMEOUT=2"});
  Process worker_frozen("job_probe 3 freeze 2", {"TRAINER_HEARTBEAT_TIMEOUT=2"});
  for (const auto& [launcher, victim] : {std::pair{&leader_frozen, 0}, {&worker_frozen, 2}}) {
    const std::vector<int> pids = ranks_of(*launcher);
    const Outcome outcome = launcher->wait();
    CHECK_THAT(outcome.err, StartsWith(blamed_on(victim) + "sent no heartbeat for 2 s"));
    CHECK_THAT(outcome.err, EndsWith("(phase: saving)\n"));
    CHECK(count_of(outcome.err, "\n") == 1);
    CHECK(outcome.status == 1);
    CHECK_NOTHROW(wait_until_gone(pids.at(victim)));
  }
}

TEST_CASE("rank 0's timeout holds for all, and a rank 0 that thaws leaves without a second report") {
  Strings variables = open_mpi_variables(0, 2);
  variables.emplace_back("TRAINER_HEARTBEAT_TIMEOUT=1");
  Process leader("job_probe 1 freeze 0", variables);
  CHECK_THAT(run("job_probe 1 freeze 0", open_mpi_variables(1, 2)).err,
             StartsWith(blamed_on(0) + "sent no heartbeat for 1 s"));
  leader.signal(SIGCONT);
  const Outcome thawed = leader.wait();
  CHECK(thawed.err.empty());
  CHECK(thawed.status == 1);
}

TEST_CASE("a rank that hangs under a live heartbeat is named, also when it is alone") {
  for (const auto& [ranks, victim] : {std::pair{3, 0}, {3, 1}, {1, 0}}) {
    const Outcome outcome =
        run(fmt::format("job_probe {} hang {}", ranks, victim), {"TRAINER_STALL_TIMEOUT=1"});
    CHECK_THAT(outcome.err, StartsWith(blamed_on(victim) + "made no progress for 1 s"));
    CHECK_THAT(outcome.err, EndsWith("(phase: saving)\n"));
    CHECK(outcome.status == 1);
  }
}

TEST_CASE("slow work outlasts every timeout as long as it advances") {
  const Strings timeouts{"TRAINER_STALL_TIMEOUT=2", "TRAINER_HEARTBEAT_TIMEOUT=2"};
  Process saving("job_probe 2 plod phase", timeouts);
  Process writing("job_probe 2 plod write", timeouts);
  Process unlimited("job_probe 2 plod nothing", {"TRAINER_STALL_TIMEOUT=0", "TRAINER_HEARTBEAT_TIMEOUT=2"});
  Process stuck("job_probe 2 plod nothing", timeouts);
  for (Process* job : {&saving, &writing, &unlimited}) {
    const Outcome outcome = job->wait();
    CHECK(outcome.err.empty());
    CHECK(outcome.status == 0);
  }
  CHECK(stuck.wait().status == 1);
}

TEST_CASE("a job that is suspended as a whole goes on") {
  const Strings timeouts{"TRAINER_STALL_TIMEOUT=2", "TRAINER_HEARTBEAT_TIMEOUT=2"};
  Process launcher("job_probe 2 stop", timeouts);
  const std::vector<int> pids = ranks_of(launcher);
  for (const int pid : pids) ::kill(pid, SIGSTOP);
  // The suspension outlasts the timeouts, since it lasts until they have ended a job that began later.
  REQUIRE(run("job_probe 2 hang 1", timeouts).status == 1);
  for (const int pid : pids) {
    ::kill(pid, SIGCONT);
    wait_until_blocked(pid);
  }
  launcher.signal(SIGTERM);
  CHECK(launcher.wait().status == 75);
}

TEST_CASE("a stall is blamed on the rank that the heartbeats single out") {
  using Seconds = std::chrono::duration<double>;
  const auto explain = [](const std::vector<std::pair<Wait, int64_t>>& beats) {
    std::vector<RankState> ranks;
    for (const auto& [wait, collectives] : beats) {
      const Heartbeat sent{"training", wait, 0, {{0, collectives}}};
      ranks.push_back(
          {static_cast<int>(ranks.size()), "h", Heartbeat::decode(sent.encode()).value_or(Heartbeat())});
    }
    return explain_stall(ranks, Seconds(9));
  };
  constexpr Wait kIn = Wait::kCollective;
  CHECK_THAT(explain({{Wait::kNone, 8}, {Wait::kNone, 7}, {kIn, 8}}),
             StartsWith("rank 1 on h: made no progress"));
  CHECK_THAT(explain({{Wait::kMessage, 7}, {kIn, 8}, {kIn, 8}}), StartsWith("rank 0 on h: is out of step"));
  CHECK(explain({{kIn, 8}, {kIn, 8}, {kIn, 9}}) ==
        "rank 2 on h: is out of step, and the job made no progress for 9 s: rank 0 waits for a collective "
        "(phase: "
        "training, collective 8), but rank 2 for a collective (phase: training, collective 9)");
  CHECK_THAT(explain({{kIn, 8}, {kIn, 8}}), ContainsSubstring("a GPU or the network may hang"));
  CHECK_FALSE(Heartbeat::decode("training\n7 1"));
}

TEST_CASE("a failure is reported, and ends the job, although its record and abort hang") {
  const Outcome outcome = run("job_probe 2 stuck-hooks");
  CHECK(outcome.err == "error: the disk is full\n");
  CHECK(outcome.status == 1);
}

TEST_CASE("ranks follow a launcher that is killed without ending them") {
  Process parent("job_probe 1 orphan");
  const std::vector<int> pids = ranks_of(parent);
  parent.signal(SIGKILL);
  CHECK_NOTHROW(wait_until_gone(pids.at(0)));
  CHECK(parent.wait().err == "error: the launcher, mpirun, has died\n");
}

TEST_CASE("the launcher passes a stop signal on, waits, and exits 75 without a restart") {
  const int signal = GENERATE(SIGINT, SIGTERM, SIGUSR1);
  const bool to_all = GENERATE(false, true);
  Process launcher("job_probe 3 stop", {"PROBE_RESTARTS=2"});
  const std::vector<int> pids = ranks_of(launcher);
  launcher.signal(signal);
  for (const int pid : to_all ? pids : std::vector<int>()) ::kill(pid, signal);
  const Outcome outcome = launcher.wait();
  CHECK(count_of(outcome.out, "saved") == 3);
  CHECK(outcome.err.empty());
  CHECK(outcome.status == 75);
}

TEST_CASE("only status 1 and deaths are restarted, as often as allowed, also with one rank") {
  const int ranks = GENERATE(1, 2);
  const auto attempts = [&](const std::string& manner, int status) {
    const Outcome outcome =
        run(fmt::format("job_probe {} falter {} always", ranks, manner), {"PROBE_RESTARTS=2"});
    CHECK(outcome.status == status);
    CHECK(count_of(outcome.err, "error: ") == count_of(outcome.out, "attempt"));
    return count_of(outcome.out, "attempt");
  };
  CHECK(attempts("1", 1) == 3);
  CHECK(attempts("kill", 1) == 3);
  for (const int status : {2, 3, 4}) CHECK(attempts(std::to_string(status), status) == 1);

  const Outcome healed = run(fmt::format("job_probe {} falter kill once", ranks), {"PROBE_RESTARTS=2"});
  CHECK_THAT(healed.err, EndsWith("(phase: training)\nwarning: starting the job again: restart 1 of 2\n"));
  CHECK(count_of(healed.out, "attempt") == 2);
  CHECK(healed.status == 0);
}

TEST_CASE("nodes with different numbers of ranks are numbered in order") {
  const int port = free_port();
  Process last("job_probe 2 greet a", node(2, 3, port));
  Process first("job_probe 2 greet a", node(0, 3, port));
  CHECK(run("job_probe 1 greet a", node(1, 3, port)).out == "trainer 2/5: a0 a1 a2 a3 a4\n");
  CHECK_THAT(last.wait().out, ContainsSubstring("trainer 4/5"));
  CHECK(first.wait().status == 0);
}

TEST_CASE("nodes restart together, and not if one of them may not") {
  const int allowed = GENERATE(1, 0);
  const int port = free_port();
  Process first("job_probe 2 falter kill once", node(0, 2, port, {"PROBE_RESTARTS=1"}));
  const Outcome second =
      run("job_probe 2 falter kill once", node(1, 2, port, {fmt::format("PROBE_RESTARTS={}", allowed)}));
  const Outcome leader = first.wait();
  CHECK_THAT(second.err, StartsWith(blamed_on(3) + "killed by signal 9"));
  CHECK_THAT(leader.err, StartsWith(blamed_on(3) + "the process died"));
  CHECK(count_of(leader.err, "error: ") == 1);
  CHECK(count_of(leader.out, "attempt") == 1 + allowed);
  CHECK(leader.status == 1 - allowed);
  CHECK(second.status == 1 - allowed);
}

TEST_CASE("a node ends ranks that cannot hear of a failure elsewhere") {
  const int frozen_port = free_port();
  Process leader("job_probe 1 freeze 1", node(0, 2, frozen_port, {"TRAINER_HEARTBEAT_TIMEOUT=1"}));
  Process frozen("job_probe 1 freeze 1", node(1, 2, frozen_port));
  leader.wait_for_output("ready");
  const int port = free_port();
  Process waiting("job_probe 1 greet a", node(0, 2, port));
  CHECK(run("job_probe 1 greet a", node(1, 2, port, {"PROBE_ABSENT_RANK=1"})).status == 2);
  const Outcome abandoned = waiting.wait();
  CHECK(abandoned.err == "error: the job failed on another node; see its output\n");
  CHECK(abandoned.status == 2);
  const Outcome outcome = frozen.wait();
  CHECK_THAT(outcome.err, StartsWith("node 1: the job failed"));
  CHECK(outcome.status == 1);
}

TEST_CASE("a node with another token is kept out, and the missing nodes are listed on all that came") {
  const int port = free_port();
  Process second("job_probe 1 greet a", node(1, 4, port, {"TRAINER_JOB_TOKEN=ours"}));
  Process first("job_probe 1 greet a",
                node(0, 4, port, {"TRAINER_JOB_TOKEN=ours", "TRAINER_JOIN_TIMEOUT=4"}));
  const Outcome stranger =
      run("job_probe 1 greet a", node(2, 4, port, {"TRAINER_JOB_TOKEN=theirs", "TRAINER_JOIN_TIMEOUT=1.5"}));
  CHECK_THAT(stranger.err,
             ContainsSubstring("did not meet node 0 within 1.5 s: its address belongs to another "
                               "job or attempt, or has another TRAINER_JOB_TOKEN"));
  for (const Outcome& outcome : {first.wait(), second.wait()}) {
    CHECK_THAT(outcome.err, StartsWith("error: only 2 of 4 nodes joined within 4 s; missing: 2-3;"));
    CHECK(outcome.status == 1);
  }
}

}  // namespace
}  // namespace trainer::testing
