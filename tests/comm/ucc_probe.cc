// Scenarios for collectives between CPU devices.
#include <sys/socket.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "comm/ucc/backend.h"
#include "cpu/backend.h"
#include "tests/comm/collective_scenarios.h"

namespace trainer::testing {
namespace {

Backend backend() {
  return {[](const Job&) { return cpu::open_device(1); }, ucc::connect};
}

bool file_has(const std::string& path, const std::string& text) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.find(text) != std::string::npos) return true;
  }
  return false;
}

int count_network_sockets() {
  int sockets = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    sockaddr_storage address{};
    socklen_t size = sizeof(address);
    const int descriptor = std::stoi(entry.path().filename());
    const bool is_socket = ::getsockname(descriptor, reinterpret_cast<sockaddr*>(&address), &size) == 0;
    if (is_socket && address.ss_family != AF_UNIX) ++sockets;
  }
  return sockets;
}

// UCX is not loaded before it is needed, and then takes no signal and opens no network socket.
void leave_no_trace(Job& job, const Arguments& /*arguments*/) {
  expect(!file_has("/proc/self/maps", "libucs"), "UCX not to be loaded yet");
  const int sockets = count_network_sockets();
  Node node(job, backend());
  node.reduce_zeroes(*node.communicator, DType::kF32, 1 << 20);
  node.await();
  expect(file_has("/proc/self/maps", "libucs") == (job.size() > 1),
         "UCX to be loaded for several ranks only");
  expect(count_network_sockets() == sockets, "no new network socket");
  for (const int signal : {SIGHUP, SIGILL, SIGBUS, SIGFPE, SIGSEGV, SIGALRM}) {
    struct sigaction action{};
    expect(::sigaction(signal, nullptr, &action) == 0, "a known signal");
    expect(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN, "no handler of UCX's");
  }
}

void sum_huge(Job& job, const Arguments& /*arguments*/) {
  constexpr int64_t kCount = (int64_t{1} << 29) + 1001;
  constexpr int64_t kPeriod = 1021;
  Node node(job, backend());
  std::vector<float> values(kCount);
  for (int64_t index = 0; index < kCount; ++index)
    values[index] = static_cast<float>(index % kPeriod + job.rank());
  node.communicator->all_reduce(host_tensor(values.data(), kCount), *node.stream);
  node.await();
  const int sum_of_ranks = job.size() * (job.size() - 1) / 2;
  for (int64_t index = 0; index < kCount; ++index) {
    ensure(values[index] == static_cast<float>(index % kPeriod * job.size() + sum_of_ranks), "a wrong sum");
  }
}

}  // namespace

Scenarios scenarios() {
  Scenarios all = collective_scenarios(backend());
  all["traceless"] = leave_no_trace;
  all["huge"] = sum_huge;
  return all;
}

}  // namespace trainer::testing
