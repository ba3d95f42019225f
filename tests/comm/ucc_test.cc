#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "tests/comm/collective_checks.h"

namespace trainer::testing {
namespace {

TEST_CASE("UCC gives every rank, and every run, the same bits") {
  check_sums("ucc_probe", GENERATE(2, 3, 4, 5), "0 1 2 3 4 5 7 64 511 1023 1025 65537");
}

TEST_CASE("UCC runs every operation on overlapping groups") { check_groups("ucc_probe"); }

TEST_CASE("a site's UCC tuning does not change the bits") {
  const Outcome plain = run("ucc_probe 4 sum 100");
  REQUIRE(plain.status == 0);
  for (const std::string radix : {"2", "4"}) {
    const Strings tuning = {"UCC_TL_UCP_TUNE=allreduce:0-inf:@knomial",
                            "UCC_TL_UCP_ALLREDUCE_KN_RADIX=" + radix};
    CHECK(run("ucc_probe 4 sum 100", tuning).out == plain.out);
  }
}

TEST_CASE("UCC sums buffers of several pieces") { check_sums("ucc_probe", 3, "1048577"); }

TEST_CASE("UCC sums a buffer past 2^31 bytes", "[.long]") {
  const Outcome outcome = run("ucc_probe 2 huge");
  CAPTURE(outcome.err);
  CHECK(outcome.status == 0);
}

TEST_CASE("UCC gives the same bits over TCP as over shared memory") {
  const int port = free_port();
  const auto over_loopback = [&](int rank) {
    Strings variables = spread_variables(rank, 2, port);
    variables.insert(variables.end(), {"UCX_TLS=tcp,self", "UCX_NET_DEVICES=lo"});
    return variables;
  };
  Process worker("ucc_probe 1 sum 5 100000", over_loopback(1));
  const Outcome leader = run("ucc_probe 1 sum 5 100000", over_loopback(0));
  CHECK(leader.out + leader.err == run("ucc_probe 2 sum 5 100000").out);
  CHECK(leader.status == 0);
  CHECK(worker.wait().status == 0);
}

TEST_CASE("UCX costs a single process nothing, and takes no signals or sockets on one host") {
  const Outcome outcome = run(GENERATE("ucc_probe 1 traceless", "ucc_probe 2 traceless"));
  CAPTURE(outcome.out, outcome.err);
  CHECK((outcome.out + outcome.err).empty());
  CHECK(outcome.status == 0);
}

TEST_CASE("a failure ends the ranks that wait in UCC") { check_failures("ucc_probe"); }

TEST_CASE("a rank that skips a UCC collective is named") { check_stalls("ucc_probe"); }

TEST_CASE("signals do not disturb UCC") { check_signals("ucc_probe"); }

TEST_CASE("a UCC communicator may outlive the job's end") { check_late_teardown("ucc_probe"); }

}  // namespace
}  // namespace trainer::testing
