// Tests the device and its streams on the simulator, and that the simulator exposes their misuse.
#include <cuda_runtime_api.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <csignal>
#include <future>

#include "cuda/backend.h"
#include "cuda/stream.h"
#include "tests/cuda_sim/simulator.h"

namespace trainer {
namespace {

using Catch::Matchers::ContainsSubstring;

struct Rig {
  explicit Rig(const cuda_sim::Settings& settings = {}) {
    cuda_sim::restart(settings);
    device = cuda::open_device(0);
    first = device->create_stream(StreamRole::kCompute);
    second = device->create_stream(StreamRole::kCommunication);
    event = device->create_event();
    memory = device->allocate(sizeof(float), MemoryKind::kDevice);
  }

  void write(float value) const { first->copy(host_tensor(&value, 1), memory.bytes()); }

  float read(Stream& stream) const {
    float value = 0;
    stream.copy(memory.bytes(), host_tensor(&value, 1));
    stream.synchronize();
    return value;
  }

  std::unique_ptr<Device> device;
  std::unique_ptr<Stream> first;
  std::unique_ptr<Stream> second;
  std::unique_ptr<Event> event;
  Buffer memory;
};

// Runs `body` in a child process, and returns the signal that ended it, or 0 if none did.
int signal_that_ends(const std::function<float()>& body) {
  const pid_t child = ::fork();
  if (child == 0) {
    ::prctl(PR_SET_DUMPABLE, 0);
    std::signal(SIGSEGV, SIG_DFL);
    body();
    ::_exit(0);
  }
  int status = 0;
  REQUIRE(::waitpid(child, &status, 0) == child);
  return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

constexpr int kSeeds = 20;

// Counts the seeds under which a stream that waits for an event reads what another stream wrote before it.
int seeds_in_order(cuda_sim::Settings settings, bool wait_before_record = false) {
  int count = 0;
  for (settings.seed = 0; settings.seed < kSeeds; ++settings.seed) {
    const Rig rig(settings);
    if (wait_before_record) rig.second->wait(*rig.event);
    rig.write(7);
    rig.first->record(*rig.event);
    if (!wait_before_record) rig.second->wait(*rig.event);
    count += rig.read(*rig.second) == 7 ? 1 : 0;
  }
  return count;
}

TEST_CASE("a graph runs at each launch, not when it is captured, and capture's rules hold") {
  const Rig rig;
  rig.write(7);
  const auto graph = rig.first->capture([&] { rig.first->zero(rig.memory.bytes()); });
  for (int launch = 0; launch < 2; ++launch) {
    CHECK(rig.read(*rig.first) == 7);
    graph->launch();
    CHECK(rig.read(*rig.first) == 0);
    rig.write(7);
  }
  CHECK_THROWS_AS(rig.first->capture([&] { rig.first->synchronize(); }), Error);
  CHECK_THROWS_AS(rig.first->capture([&] { rig.first->wait(*rig.event); }), Error);
  CHECK_THROWS_AS(rig.first->capture([&] { rig.device->allocate(4, MemoryKind::kDevice); }), Error);
  CHECK(rig.read(*rig.first) == 7);
}

TEST_CASE("a refused call spoils the capture, even if its error is dropped") {
  const Rig rig;
  cudaStream_t stream = cuda::native_stream(*rig.first);
  const auto drop_an_error = [&] {
    CHECK(cudaStreamSynchronize(stream) == cudaErrorStreamCaptureUnsupported);
  };
  CHECK_THROWS_WITH(rig.first->capture(drop_an_error), ContainsSubstring("record a graph: a refused call"));
  CHECK_THROWS_WITH(rig.first->capture([&] {
    drop_an_error();
    rig.first->zero(rig.memory.bytes());
  }),
                    ContainsSubstring("zero memory: a refused call"));
  CHECK(cudaGetLastError() == cudaSuccess);
  rig.write(7);
  CHECK(rig.read(*rig.first) == 7);
}

TEST_CASE("a refused call stays the last error until that is read") {
  const Rig rig;
  void* data = nullptr;
  CHECK(cudaMalloc(&data, 9000 * kMebibyte) == cudaErrorMemoryAllocation);
  rig.first->zero(rig.memory.bytes());
  CHECK(cudaGetLastError() == cudaErrorMemoryAllocation);
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE("a graph cannot copy from pageable memory, whose address it would keep") {
  const Rig rig;
  CHECK_THROWS_WITH(rig.first->capture([&] { rig.write(7); }), ContainsSubstring("pageable memory"));
}

TEST_CASE("a thread that chose no GPU cannot call CUDA") {
  const Rig rig;
  CHECK_THROWS_WITH(std::async(std::launch::async, [&] { rig.event->synchronize(); }).get(),
                    ContainsSubstring("this thread has chosen no GPU"));
}

TEST_CASE("streams, events and memory belong to one GPU") {
  const Rig rig;
  const auto other = cuda::open_device(1);
  const auto stream = other->create_stream(StreamRole::kCompute);
  CHECK_THROWS_WITH(rig.first->zero(rig.memory.bytes()), ContainsSubstring("the stream belongs to GPU 0"));
  CHECK_THROWS_WITH(stream->record(*rig.event), ContainsSubstring("the event belongs to GPU 0"));
  stream->zero(rig.memory.bytes());
  CHECK_THROWS_WITH(stream->synchronize(), ContainsSubstring("GPU 1 touched memory of GPU 0"));
}

TEST_CASE("only a timed event tells the time") {
  const Rig rig;
  const auto timed = rig.device->create_timed_event();
  rig.first->record(*timed);
  rig.first->record(*rig.event);
  rig.first->synchronize();
  CHECK(timed->milliseconds_since(*timed) == 0);
  CHECK_THROWS_WITH(rig.event->milliseconds_since(*timed), ContainsSubstring("keeps no time"));
}

TEST_CASE("the host dies if it reads device memory") {
  const Rig rig;
  rig.write(7);
  REQUIRE(rig.read(*rig.first) == 7);
  CHECK(signal_that_ends([&] { return *static_cast<volatile float*>(rig.memory.bytes().data); }) == SIGSEGV);
  const Buffer pinned = rig.device->allocate(sizeof(float), MemoryKind::kPinnedHost);
  CHECK(signal_that_ends([&] { return *pinned.view(DType::kF32, 1).as<float>(); }) == 0);
}

TEST_CASE("an event orders two streams, and a missing or early wait gives wrong numbers") {
  CHECK(seeds_in_order({}) == kSeeds);
  CHECK(seeds_in_order({.ignored_waits = {2}}) == kSeeds);
  CHECK(seeds_in_order({.ignored_waits = {1}}) < kSeeds);
  CHECK(seeds_in_order({}, true) < kSeeds);
}

TEST_CASE("fresh device memory is NaN until it is zeroed") {
  const Rig rig;
  CHECK(std::isnan(rig.read(*rig.first)));
  rig.first->zero(rig.memory.bytes());
  CHECK(rig.read(*rig.first) == 0);
}

TEST_CASE("a copy from pinned memory reads it late") {
  const Rig rig;
  const Buffer pinned = rig.device->allocate(sizeof(float), MemoryKind::kPinnedHost);
  float& value = *pinned.view(DType::kF32, 1).as<float>();
  value = 1;
  rig.first->copy(pinned.bytes(), rig.memory.bytes());
  value = 2;
  CHECK(rig.read(*rig.first) == 2);
}

TEST_CASE("other streams run while one is polled") {
  const Rig rig;
  bool released = false;
  CHECK(rig.event->complete());
  cuda_sim::enqueue_polled(cuda::native_stream(*rig.first), [&] { return released; });
  rig.first->record(*rig.event);
  CHECK_FALSE(rig.event->complete());
  cuda_sim::enqueue(cuda::native_stream(*rig.second), [&] { released = true; });
  rig.event->synchronize();
  CHECK(rig.event->complete());
}

TEST_CASE("a copy past an allocation's end is refused") {
  const Rig rig;
  Tensor longer = rig.memory.bytes();
  ++longer.rows;
  CHECK_THROWS_WITH(rig.first->zero(longer), ContainsSubstring("zero memory"));
}

TEST_CASE("GPUs have distinct UUIDs, and a missing one is named") {
  cuda_sim::restart({.device_count = 2});
  CHECK(cuda::open_device(0)->info().uuid == "GPU-00000000-0000-0000-0000-000000000001");
  CHECK(cuda::open_device(1)->info().uuid == "GPU-00000000-0000-0000-0000-000000000002");
  CHECK_THROWS_WITH(cuda::open_device(2), ContainsSubstring("no GPU 2: this process sees 2"));
  cuda_sim::restart({.device_count = 0});
  CHECK(cuda::probe().device_count == 0);
  CHECK_THAT(cuda::probe().problem, ContainsSubstring("CUDA_VISIBLE_DEVICES"));
}

TEST_CASE("a GPU's age decides its precision, or that it is refused") {
  CHECK(Rig({.capability = 80}).device->info().preferred_precision == DType::kBF16);
  CHECK(Rig({.capability = 75}).device->info().preferred_precision == DType::kF16);
  CHECK_THROWS_WITH(Rig({.capability = 70}), ContainsSubstring("compute capability 7.0"));
}

TEST_CASE("a GPU is refused if the binary has no code for it") {
  CHECK_THROWS_WITH(Rig({.capability = 80, .built_for = {90}}),
                    Catch::Matchers::EndsWith("having been built for 90; build it with tools/build "
                                              "--//tools/rules:cuda_archs=80"));
  // Machine code suits only its own generation, and only the newest architecture has PTX.
  CHECK_THROWS_AS(Rig({.capability = 89, .built_for = {75, 90}}), InputError);
  CHECK_NOTHROW(Rig({.capability = 89, .built_for = {80, 90}}));
  CHECK_NOTHROW(Rig({.capability = 120, .built_for = {80, 90}}));
}

TEST_CASE("running out of device memory gives both numbers") {
  CHECK_THROWS_WITH(Rig().device->allocate(9000 * kMebibyte, MemoryKind::kDevice),
                    ContainsSubstring("of 8192 MiB free, and 9000 MiB are needed"));
}

}  // namespace
}  // namespace trainer
