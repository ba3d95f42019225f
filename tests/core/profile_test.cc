#include <algorithm>
#include <catch2/catch_test_macros.hpp>

#include "core/kernels.h"
#include "core/profile/phase_timer.h"
#include "core/profile/profiler.h"
#include "core/update/kernels.h"

namespace trainer {
namespace {

// A device whose clocks the test moves, and which counts what it is asked for.
struct Counts {
  int events = 0;
  int records = 0;
  int host_waits = 0;
  double reached = 1e9;  // Events after this time are still in flight.
};

struct FakeEvent final : Event {
  explicit FakeEvent(Counts& shared) : counts(shared) {}
  bool complete() override { return time <= counts.reached; }
  void synchronize() override {
    ++counts.host_waits;
    counts.reached = std::max(counts.reached, time);
  }
  double milliseconds_since(const Event& earlier) const override {
    REQUIRE(time <= counts.reached);
    return time - dynamic_cast<const FakeEvent&>(earlier).time;
  }

  Counts& counts;
  double time = 0;
};

struct FakeStream final : Stream {
  explicit FakeStream(Counts& shared) : counts(shared) {}
  void record(Event& event) override {
    ++counts.records;
    dynamic_cast<FakeEvent&>(event).time = now;
  }
  void wait(Event& event) override { now = std::max(now, dynamic_cast<FakeEvent&>(event).time); }
  void synchronize() override { ++counts.host_waits; }
  void copy(const Tensor& /*source*/, const Tensor& /*destination*/) override {}
  void zero(const Tensor& /*tensor*/) override {}

  Counts& counts;
  double now = 0;
};

struct FakeDevice final : Device {
  const DeviceInfo& info() const override { return about; }
  Buffer allocate(int64_t /*bytes*/, MemoryKind /*kind*/) override { return {}; }
  std::unique_ptr<Stream> create_stream(StreamRole /*role*/) override {
    return std::make_unique<FakeStream>(counts);
  }
  std::unique_ptr<Event> create_event() override {
    ++counts.events;
    return std::make_unique<FakeEvent>(counts);
  }
  int64_t workspace_bytes(const KernelLimits& /*limits*/) const override { return 0; }
  std::unique_ptr<Kernels> create_kernels(Stream& /*stream*/, const Tensor& /*workspace*/,
                                          const KernelLimits& /*limits*/) override {
    return nullptr;
  }
  std::unique_ptr<UpdateKernels> create_update_kernels(Stream& /*stream*/) override { return nullptr; }

  DeviceInfo about;
  Counts counts;
};

double milliseconds(Profiler::Clock::duration time) {
  return std::chrono::duration<double, std::milli>(time).count();
}

TEST_CASE("phases share out a step, without a wait, from events that are used again") {
  FakeDevice device;
  FakeStream compute(device.counts);
  FakeEvent gathered(device.counts);
  PhaseTimer timer(device, compute);
  int events_of_one_step = 0;
  for (int step = 0; step < 3; ++step) {
    timer.start();
    compute.now += 1;
    for (int micro_batch = 0; micro_batch < 2; ++micro_batch) {
      const InPhase forward(Phase::kForward);
      compute.now += 2;
      gathered.time = compute.now + 8;
      wait_for_communication(compute, gathered);
      compute.now += 4;
    }
    timer.stop();
    const PhaseTimes times = timer.read();
    CHECK(times[Phase::kForward] == 12);
    CHECK(times[Phase::kCommunication] == 16);
    CHECK(times[Phase::kOther] == 1);
    CHECK(times[Phase::kBackward] == 0);
    if (step == 0) events_of_one_step = device.counts.events;
  }
  CHECK(device.counts.events == events_of_one_step);
  CHECK(device.counts.host_waits == 0);
}

TEST_CASE("spans and phases touch no stream while nothing is measuring") {
  FakeDevice device;
  {
    const Profiler ended(device);
  }
  FakeStream stream(device.counts);
  PhaseTimer stopped(device, stream);
  stopped.start();
  stopped.stop();
  device.counts = {};
  {
    const Span span(stream, "compute", {"forward"});
    const InPhase phase(Phase::kForward);
  }
  CHECK(device.counts.records + device.counts.events == 0);
}

TEST_CASE("a span is given out once its stream has passed it") {
  FakeDevice device;
  FakeStream compute(device.counts);
  FakeStream lane(device.counts);
  Profiler profiler(device);
  device.counts = {.reached = 5};
  {
    const Span block(compute, "compute", {"backward", "layer", 3});
    compute.now = 5;
    lane.now = 2;
    const Span chunk(lane, "data", {.action = "all-reduce", .bytes = 64});
    lane.now = 9;
  }
  const std::vector<TimedSpan> first = profiler.take_ended();
  REQUIRE(first.size() == 1);
  CHECK(first[0].label.name() == "backward layer 3");
  CHECK(milliseconds(first[0].end - first[0].start) == 5);
  {
    const Span again(compute, "compute", {"update"});
  }
  CHECK(device.counts.events == 4);
  CHECK(device.counts.host_waits == 0);

  profiler.wait();
  const std::vector<TimedSpan> rest = profiler.take_ended();
  REQUIRE(rest.size() == 2);
  CHECK(rest[0].label.name() == "all-reduce");
  CHECK(milliseconds(rest[0].start - first[0].start) == 2);
  CHECK(milliseconds(rest[0].end - first[0].start) == 9);
  CHECK(profiler.take_ended().empty());
}

}  // namespace
}  // namespace trainer
