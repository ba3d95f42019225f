#include "tests/comm/collective_scenarios.h"

#include <fmt/format.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <filesystem>
#include <limits>
#include <thread>

namespace trainer::testing {
namespace {

constexpr int64_t kMargin = 3;  // Elements on either side that must stay; odd, so the data is misaligned.

// Full mantissas, both signs and sixteen binades, so that the order of a sum shows in its last bits.
template <typename T>
T term(int rank, int64_t index) {
  uint64_t bits = (static_cast<uint64_t>(index) * 64 + rank + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 29)) * 0xbf58476d1ce4e5b9;
  bits ^= bits >> 32;
  return static_cast<T>(static_cast<double>(static_cast<int64_t>(bits)) * 0x1p-70 * (1 << (bits % 16)));
}

template <typename T>
bool is_rounded_sum(T value, int ranks, int64_t index) {
  long double sum = 0;
  long double magnitude = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    sum += term<T>(rank, index);
    magnitude += std::abs(term<T>(rank, index));
  }
  return std::abs(value - sum) <= magnitude * (ranks - 1) * std::numeric_limits<T>::epsilon();
}

// Returns a digest of the result's bits.
template <typename T>
size_t check_sum(Job& job, Node& node, int64_t count) {
  const int64_t total = count + 2 * kMargin;
  const Buffer memory = node.device->allocate(total * int64_t{sizeof(T)}, MemoryKind::kDevice);
  const Tensor padded = memory.view(dtype_of<T>(), total);
  std::vector<T> values(total);
  for (int64_t index = 0; index < total; ++index) values[index] = term<T>(job.rank(), index);
  node.stream->copy(host_tensor(values.data(), total), padded);
  node.communicator->all_reduce(padded.slice(kMargin, count), *node.stream);
  node.stream->copy(padded, host_tensor(values.data(), total));
  node.await();

  for (int64_t index = 0; index < total; ++index) {
    const bool inside = index >= kMargin && index < kMargin + count;
    if (inside ? is_rounded_sum(values[index], job.size(), index)
               : values[index] == term<T>(job.rank(), index)) {
      continue;
    }
    throw Error(fmt::format("element {} of {} is wrong: {}", index - kMargin, count, values[index]));
  }
  const size_t digest =
      std::hash<std::string_view>{}({reinterpret_cast<const char*>(&values[kMargin]), count * sizeof(T)});
  const std::vector<std::string> digests = job.all_gather(std::to_string(digest));
  expect(std::ranges::count(digests, digests[0]) == job.size(),
         fmt::format("equal bits in {} elements", count));
  return digest;
}

// sum COUNT...
void sum(Job& job, Node& node, const Arguments& counts) {
  for (const std::string& count : counts) {
    const size_t single = check_sum<float>(job, node, std::stoll(count));
    const size_t twice = check_sum<double>(job, node, std::stoll(count));
    if (job.is_leader()) say(fmt::format("{}: {:x} {:x}", count, single, twice));
  }
}

// desert RANK kill|throw: while the others wait for it in an all-reduce.
void desert(Job& job, Node& node, const Arguments& arguments) {
  node.reduce_zeroes(*node.communicator, DType::kF32, 1 << 20);
  node.await();
  if (job.rank() == std::stoi(arguments.at(0))) {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    if (arguments.at(1) == "kill") ::raise(SIGKILL);
    throw InputError("a bad token");
  }
  node.reduce_zeroes(*node.communicator, DType::kF32, 1 << 20);
  node.await();
}

// The last rank throws with an all-reduce queued that no other rank will ever join.
void unwind(Job& job, Node& node, const Arguments& /*arguments*/) {
  node.reduce_zeroes(*node.communicator, DType::kF32, 1000);  // The first waits for the peers to connect.
  node.await();
  if (job.rank() + 1 < job.size()) idle();
  node.reduce_zeroes(*node.communicator, DType::kF32, 1000);
  throw InputError("a bad token");
}

// Rank 1 saves where the others take another step.
void stray(Job& job, Node& node, const Arguments& /*arguments*/) {
  for (int step = 0; step < (job.rank() == 1 ? 1 : 2); ++step) {
    job.set_phase("training");
    node.reduce_zeroes(*node.communicator, DType::kF32, 100);
    node.await();
  }
  job.set_phase("saving");
  job.barrier();
}

// The handlers ask for no restart of system calls, and every thread is aimed at in turn.
void sum_under_signals(Job& job, const Backend& backend) {
  static constexpr std::array kSignals{SIGINT, SIGTERM, SIGUSR1};
  struct sigaction action{};
  action.sa_handler = [](int) {};
  for (const int number : kSignals) ::sigaction(number, &action, nullptr);
  const std::jthread storm([](const std::stop_token& stop) {
    for (size_t round = 0; !stop.stop_requested(); ++round) {
      for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
        ::syscall(SYS_tgkill, ::getpid(), std::stoi(thread.path().filename()),
                  kSignals[round % kSignals.size()]);
      }
      std::this_thread::sleep_for(std::chrono::microseconds(500));
    }
  });
  Node node(job, backend);
  for (int step = 0; step < 20; ++step) check_sum<float>(job, node, 20000);
  job.finish();
}

// The communicator is destroyed after the job's end, when the others may be gone.
void outlive(Job& job, Node& node, const Arguments& /*arguments*/) {
  check_sum<float>(job, node, 1000);
  job.finish();
}

}  // namespace

void Node::reduce_zeroes(Communicator& group, DType dtype, int64_t count) {
  const Buffer& memory = buffers.emplace_back(device->allocate(count * size_of(dtype), MemoryKind::kDevice));
  stream->zero(memory.bytes());
  group.all_reduce(memory.view(dtype, count), *stream);
}

void Node::await() {
  stream->record(*done);
  communicator->await(*done);
}

Scenarios collective_scenarios(const Backend& backend) {
  const auto on_node = [&](void (*body)(Job&, Node&, const Arguments&)) {
    return [=](Job& job, const Arguments& arguments) {
      Node node(job, backend);
      body(job, node, arguments);
    };
  };
  return {{"sum", on_node(sum)},
          {"grid", [=](Job& job, const Arguments& arguments) { check_grid(job, backend, arguments); }},
          {"desert", on_node(desert)},
          {"stray", on_node(stray)},
          {"signals", [=](Job& job, const Arguments&) { sum_under_signals(job, backend); }},
          {"unwind", on_node(unwind)},
          {"outlive", on_node(outlive)}};
}

}  // namespace trainer::testing
