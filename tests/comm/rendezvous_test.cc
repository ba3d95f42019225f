#include <fmt/format.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <thread>

#include "comm/net/connection.h"
#include "core/error.h"
#include "tests/comm/process.h"

namespace trainer::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;

constexpr const char* kLoopback = "127.0.0.1";

Deadline soon() { return deadline_in(std::chrono::minutes(1)); }

Strings with(Strings variables, const Strings& more) {
  variables.insert(variables.end(), more.begin(), more.end());
  return variables;
}

FileDescriptor call(int port) {
  for (const Deadline deadline = soon();; std::this_thread::sleep_for(std::chrono::milliseconds(5))) {
    try {
      return connect_to_port(kLoopback, port, deadline);
    } catch (const Error&) {
      if (has_passed(deadline)) throw;
    }
  }
}

FileDescriptor answer(const FileDescriptor& listener) {
  REQUIRE(wait_for_event(listener, POLLIN, soon()));
  return accept_caller(listener);
}

TEST_CASE("self-launched jobs run side by side") {
  Process first("job_probe 2 greet a");
  Process second("job_probe 2 greet b");
  CHECK_THAT(first.wait().out, ContainsSubstring("trainer 1/2: a0 a1\n"));
  CHECK_THAT(second.wait().out, ContainsSubstring("trainer 1/2: b0 b1\n"));
}

TEST_CASE("mpirun jobs on one host run side by side, whichever rank starts first") {
  Process first_worker("job_probe 1 greet a", open_mpi_variables(1, 2, "first"));
  Process second_leader("job_probe 1 greet b", open_mpi_variables(0, 2, "second"));
  Process first_leader("job_probe 1 greet a", open_mpi_variables(0, 2, "first"));
  Process second_worker("job_probe 1 greet b", open_mpi_variables(1, 2, "second"));
  CHECK(first_leader.wait().out == "mpirun 0/2: a0 a1\n");
  CHECK(second_worker.wait().out == "mpirun 1/2: b0 b1\n");
}

TEST_CASE("a port that is taken is named, with the way out") {
  const FileDescriptor occupant = listen_on_port(kLoopback, 0);
  const Outcome outcome = run("job_probe 1 greet a", spread_variables(0, 2, port_of(occupant)));
  CHECK_THAT(outcome.err, ContainsSubstring(fmt::format(
                              "127.0.0.1:{}: Address already in use; set MASTER_PORT", port_of(occupant))));
  CHECK(outcome.status == 1);
}

TEST_CASE("a listener for loopback callers is bound to loopback alone") {
  const FileDescriptor listener = listen_on_port(GENERATE("127.0.0.1", "localhost"), 0);
  sockaddr_in address{};
  socklen_t size = sizeof(address);
  REQUIRE(::getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size) == 0);
  CHECK(ntohl(address.sin_addr.s_addr) == INADDR_LOOPBACK);
}

TEST_CASE("srun's ranks meet on the first host of the node list") {
  const Strings step = {"SLURM_JOB_ID=5",
                        "SLURM_STEP_ID=0",
                        "SLURM_STEP_NUM_TASKS=2",
                        "SLURM_STEP_TASKS_PER_NODE=1(x2)",
                        "SLURM_STEP_NODELIST=127.0.0.[1-2]",
                        "SLURM_LOCALID=0",
                        fmt::format("MASTER_PORT={}", free_port())};
  const Process leader("job_probe 1 greet a", with(step, {"SLURM_PROCID=0", "SLURM_NODEID=0"}));
  CHECK(run("job_probe 1 greet a", with(step, {"SLURM_PROCID=1", "SLURM_NODEID=1"})).out ==
        "srun 1/2: a0 a1\n");
}

TEST_CASE("strangers and silent callers do not disturb the rendezvous") {
  const int port = free_port();
  Process leader("job_probe 1 greet a", spread_variables(0, 2, port));
  std::vector<FileDescriptor> silent(100);
  for (FileDescriptor& socket : silent) socket = call(port);
  send_bytes(silent.back(), "\1", soon());
  for (const std::string& noise :
       {std::string("GET / HTTP/1.1\r\n\r\n"), encode_message(MessageKind::kHello, std::string(1000, 'x')),
        encode_message(MessageKind::kHello), encode_message(MessageKind::kExit, "\3")}) {
    const FileDescriptor stranger = call(port);
    send_bytes(stranger, noise, soon());
    CHECK(wait_for_event(stranger, POLLRDHUP, soon()));
  }
  const Outcome outsider =
      run("job_probe 1 greet b",
          with(spread_variables(1, 2, port), {"PMIX_NAMESPACE=old", "TRAINER_JOIN_TIMEOUT=0.5"}));
  CHECK_THAT(outsider.err, ContainsSubstring("did not meet rank 0 within 0.5 s"));
  CHECK(outsider.status == 1);

  const Process worker("job_probe 1 greet a", spread_variables(1, 2, port));
  const Outcome outcome = leader.wait();
  CHECK(outcome.out == "mpirun 0/2: a0 a1\n");
  CHECK(outcome.err.empty());
}

// What rank 1 of a job of three says first, overheard by standing in for rank 0.
std::string overhear_hello() {
  const FileDescriptor listener = listen_on_port(kLoopback, 0);
  const Process worker("job_probe 1 greet a", spread_variables(1, 3, port_of(listener)));
  const FileDescriptor socket = answer(listener);
  std::string hello;
  REQUIRE((wait_for_event(socket, POLLIN, soon()) && receive_bytes(socket, hello)));
  return hello;
}

TEST_CASE("a rank joins only once, and its death ends the rendezvous") {
  const std::string hello = overhear_hello();
  const int port = free_port();
  Process leader("job_probe 1 greet a", spread_variables(0, 3, port));
  {
    const FileDescriptor first = call(port);
    send_bytes(first, hello, soon());
    REQUIRE(wait_for_event(first, POLLIN, soon()));
    const Outcome second = run("job_probe 1 greet a", spread_variables(1, 3, port));
    CHECK_THAT(second.err, StartsWith("error: two processes claim to be rank 1"));
    CHECK(second.status == 2);
  }
  const Outcome outcome = leader.wait();
  CHECK_THAT(outcome.err, StartsWith(blamed_on(1) + "the process died"));
  CHECK(outcome.status == 1);
}

TEST_CASE("the ranks that never came are listed") {
  Process worker("job_probe 1 greet a", open_mpi_variables(2, 6));
  const Outcome leader =
      run("job_probe 1 greet a", with(open_mpi_variables(0, 6), {"TRAINER_JOIN_TIMEOUT=2"}));
  CHECK_THAT(leader.err, StartsWith("error: only 2 of 6 ranks joined within 2 s; missing: 1, 3-5;"));
  CHECK(leader.status == 1);
  const Outcome outcome = worker.wait();
  CHECK(outcome.err.empty());
  CHECK(outcome.status == 1);
}

// Plays the TCPStore of torchrun's agent for one client at a time, checking each byte of the protocol.
class StoreSession {
 public:
  explicit StoreSession(const FileDescriptor& listener) : socket_(answer(listener)) {
    REQUIRE(take(5) == std::string("\x00\xce\xf7\x85\x3c", 5));
  }

  std::string serve_set() {
    REQUIRE(take(1) == "\x01");
    take_blob();
    const std::string value = take_blob();
    serve_get(value);
    return value;
  }

  void serve_get(const std::string& value) {
    REQUIRE(take(9) == "\x06" + length(1));
    const std::string key = take_blob();
    send_bytes(socket_, std::string(1, '\0'), soon());
    REQUIRE(take(1) == "\x03");
    REQUIRE(take_blob() == key);
    send_bytes(socket_, length(value.size()) + value, soon());
  }

 private:
  static std::string length(size_t size) { return static_cast<char>(size) + std::string(7, '\0'); }

  std::string take(size_t size) {
    while (received_.size() < size) {
      REQUIRE((wait_for_event(socket_, POLLIN, soon()) && receive_bytes(socket_, received_)));
    }
    const std::string bytes = received_.substr(0, size);
    received_.erase(0, size);
    return bytes;
  }

  std::string take_blob() { return take(static_cast<uint8_t>(take(8).front())); }

  FileDescriptor socket_;
  std::string received_;
};

TEST_CASE("under torchrun the port goes through the agent's store, and a stale entry misleads nobody") {
  const FileDescriptor agent = listen_on_port(kLoopback, 0);
  const Strings job = {"WORLD_SIZE=2", "LOCAL_WORLD_SIZE=2", "TORCHELASTIC_USE_AGENT_STORE=True",
                       fmt::format("MASTER_PORT={}", port_of(agent))};
  const Process leader("job_probe 1 greet a", with(job, {"RANK=0", "LOCAL_RANK=0"}));
  const std::string door = StoreSession(agent).serve_set();
  Process worker("job_probe 1 greet a", with(job, {"RANK=1", "LOCAL_RANK=1"}));
  StoreSession(agent).serve_get(door.substr(0, door.find(' ')) + " last-attempt");
  StoreSession(agent).serve_get(door);
  CHECK(worker.wait().out == "torchrun 1/2: a0 a1\n");
}

}  // namespace
}  // namespace trainer::testing
