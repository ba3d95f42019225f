#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/comm/collective_checks.h"

namespace trainer::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

void check_refused(const std::string& arguments, const std::string& reason, const Strings& variables = {}) {
  const Outcome outcome = run("nccl_probe " + arguments, variables);
  CHECK_THAT(outcome.err, ContainsSubstring(reason));
  CHECK(outcome.status == 1);
}

TEST_CASE("simulated NCCL sums in stream order, also for a job of one") {
  check_sums("nccl_probe", GENERATE(1, 2, 3), "0 1 2 3 7 1025 300001");
}

TEST_CASE("simulated NCCL runs every operation on overlapping groups") { check_groups("nccl_probe"); }

TEST_CASE("a failure ends the ranks that wait in NCCL") { check_failures("nccl_probe"); }

TEST_CASE("an asynchronous NCCL error ends the wait for an event") {
  check_refused("2 abort", "error: NCCL cannot complete a collective: remote process exited");
}

TEST_CASE("every survivor aborts NCCL, with no other thread inside, and exits even if that hangs") {
  const Outcome outcome = run("nccl_probe 3 desert 1 kill", {"CUDA_SIM_NCCL_ABORT=say"});
  CHECK(outcome.err.starts_with("aborted\naborted\n" + blamed_on(1) + "killed by signal 9"));
  Strings variables = open_mpi_variables(0, 2);
  variables.emplace_back("CUDA_SIM_NCCL_ABORT=hang");
  const Process victim("nccl_probe 1 desert 1 kill", open_mpi_variables(1, 2));
  CHECK(run("nccl_probe 1 desert 1 kill", variables).status == 1);
}

TEST_CASE("the wait on one communicator sees the error of another") {
  check_refused("2 abort-other", "NCCL cannot complete a collective: remote process exited");
}

TEST_CASE("a rank that skips an NCCL collective is named") { check_stalls("nccl_probe"); }

TEST_CASE("a GPU that hangs ends the job") {
  check_refused("2 hung-gpu", "every rank waits for a collective (phase: starting, collective 1), so a GPU",
                {"TRAINER_STALL_TIMEOUT=1"});
}

TEST_CASE("signals do not disturb the wait for NCCL") { check_signals("nccl_probe"); }

TEST_CASE("an NCCL communicator may outlive the job's end") { check_late_teardown("nccl_probe"); }

TEST_CASE("NCCL gets an implicit launch order, and loopback on one host unless the user chose") {
  const std::string command =
      "nccl_probe 1 settings NCCL_LAUNCH_ORDER_IMPLICIT NCCL_SOCKET_IFNAME NCCL_COMM_ID";
  CHECK(run(command).out == "1\nlo\nunset\n");
  CHECK(run(command, {"NCCL_LAUNCH_ORDER_IMPLICIT=0", "NCCL_SOCKET_IFNAME=ib0", "NCCL_COMM_ID=old:1"}).out ==
        "1\nib0\nunset\n");
  const int port = free_port();
  const Process leader(command, spread_variables(0, 2, port));
  CHECK(run(command, spread_variables(1, 2, port)).out == "1\nunset\nunset\n");
}

TEST_CASE("an NCCL that has no implicit launch order is refused") {
  check_refused("2 sum 1", "NCCL 2.25.1, and 2.26 or later is needed", {"CUDA_SIM_NCCL_VERSION=22501"});
  CHECK(run("nccl_probe 2 sum 1", {"CUDA_SIM_NCCL_VERSION=22600"}).status == 0);
}

TEST_CASE("ranks share a GPU only if they are told to") {
  check_refused("2 one-gpu", "Duplicate GPU detected");
  CHECK(run("nccl_probe 2 one-gpu", {"TRAINER_SHARE_GPUS=1"}).status == 0);
}

TEST_CASE("a first call takes GPU memory, and waits for the peers") {
  check_refused("2 sum 1", "the GPU has 91 of 8192 MiB free", {"CUDA_SIM_TAKEN_MIB=8100"});
  check_refused("2 first-call", "waits to connect to rank 1", {"CUDA_SIM_NCCL_PATIENCE=0.2"});
}

// In fp32, 1 + 2^24 is 2^24.
TEST_CASE("the order of a sum depends on where an element lies") {
  CHECK(run("nccl_probe 3 sums").out == "0\n1\n");
}

TEST_CASE("the end of a group needs a thread that has chosen its GPU") {
  const Outcome outcome = run("nccl_probe 1 new-thread");
  CHECK(outcome.err == "simulator: a thread that chose no GPU called CUDA\n");
  CHECK(outcome.status == 0);
}

TEST_CASE("the NCCL stand-in fails where the library would hang or corrupt") {
  CHECK(run("nccl_probe 2 mismatch none").status == 0);
  check_refused("2 mismatch count", "rank 0 all-reduces 100 fp32 elements and rank 1 all-reduces 99 fp32");
  check_refused("2 mismatch type", "rank 0 all-reduces 100 fp32 elements and rank 1 all-reduces 100 fp64");
  check_refused("2 mismatch order", "a cycle of waits among 2 processes");
  check_refused("2 mismatch kind", "and rank 1 all-gathers 100 fp32");
  check_refused("2 transfer count", "rank 0 sends 100 fp32 elements and rank 1 receives 99 fp32");
  check_refused("2 transfer type", "rank 0 sends 100 fp32 elements and rank 1 receives 100 int32");
  check_refused("2 transfer both-send", "a cycle of waits among 2 processes");
  check_refused("2 transfer collective", "a cycle of waits among 2 processes");
  check_refused("4 ring", "a cycle of waits among 4 processes");
  check_refused("2 mismatch missing", "rank 1, which has finalized its communicator");
  check_refused("2 mismatch barrier", "rank 1, which does not come", {"CUDA_SIM_NCCL_PATIENCE=0.2"});
  check_refused("1 host-memory", "does not lie within device memory");
}

}  // namespace
}  // namespace trainer::testing
