// The selftest passes right kernels and collectives, and fails each kind of wrong one.
#include "trainer/selftest/selftest.h"
#include "core/update/kernels.h"

#include <catch2/catch_test_macros.hpp>
#include <cstring>
#include <set>
#include <vector>

#include "trainer/selftest/matrix.h"
#include "trainer/selftest/reference.h"
#include "trainer/selftest/reference_kernels.h"

namespace trainer::selftest {
namespace {

// Spoils the result of a right `activation_forward`.
using Fault = std::function<void(const Tensor& input, const Tensor& output)>;

class FaultyKernels final : public ReferenceKernels {
 public:
  explicit FaultyKernels(Fault fault) : fault_(std::move(fault)) {}
  void activation_forward(Activation kind, const Tensor& input, const Tensor& output) override {
    ReferenceKernels::activation_forward(kind, input, output);
    fault_(input, output);
  }

 private:
  Fault fault_;
};

class FaultyDevice final : public Device {
 public:
  explicit FaultyDevice(Fault fault) : fault_(std::move(fault)) {}
  const DeviceInfo& info() const override { return base_->info(); }
  Buffer allocate(int64_t bytes, MemoryKind kind) override { return base_->allocate(bytes, kind); }
  std::unique_ptr<Stream> create_stream(StreamRole role) override { return base_->create_stream(role); }
  std::unique_ptr<Event> create_event() override { return base_->create_event(); }
  int64_t workspace_bytes(const KernelLimits& /*limits*/) const override { return 0; }
  std::unique_ptr<Kernels> create_kernels(Stream& /*stream*/, const Tensor& /*workspace*/,
                                          const KernelLimits& /*limits*/) override {
    return std::make_unique<FaultyKernels>(fault_);
  }
  std::unique_ptr<UpdateKernels> create_update_kernels(Stream& stream) override {
    return base_->create_update_kernels(stream);
  }

 private:
  Fault fault_;
  std::unique_ptr<Device> base_ = open_reference_device();
};

// Claims a second rank, whose share never arrives.
class DeafCommunicator final : public Communicator {
 public:
  int rank() const override { return 0; }
  int size() const override { return 2; }
  void all_reduce(const Tensor& /*buffer*/, Stream& /*stream*/) override {}
  void reduce_scatter(const Tensor& /*buffer*/, Stream& /*stream*/) override {}
  void all_gather(const Tensor& /*buffer*/, Stream& /*stream*/) override {}
  void exchange(std::span<const Transfer> /*transfers*/, Stream& /*stream*/) override {}
  void await(Event& event) override { event.synchronize(); }
};

// Whether the first case that `filter` selects fails, with `words` in its detail.
bool caught(const std::string& filter, const Fault& fault, const std::string& words) {
  FaultyDevice device(fault);
  std::vector<Outcome> outcomes;
  check_kernels(device, *open_reference_device(), {.filter = filter, .quick = true},
                [&](const Outcome& outcome) { outcomes.push_back(outcome); });
  REQUIRE(!outcomes.empty());
  UNSCOPED_INFO(outcomes[0].detail);
  return !outcomes[0].passed && outcomes[0].detail.find(words) != std::string::npos;
}

void scale(const Tensor& tensor, double factor) {
  Matrix values = load(tensor);
  for (double& value : values.values) value *= factor;
  store(values, tensor);
}

TEST_CASE("the reference passes every quick case, each under a name of its own") {
  const auto device = open_reference_device();
  std::set<std::string> names;
  check_kernels(*device, *device, {.quick = true}, [&](const Outcome& outcome) {
    INFO(outcome.name << ": " << outcome.detail);
    CHECK(outcome.passed);
    CHECK(outcome.detail.find("nan") == std::string::npos);
    CHECK(names.insert(outcome.name).second);
  });
  CHECK(names.size() > 500);
}

TEST_CASE("a slightly wrong kernel fails in every precision") {
  const auto scaled = [](double factor) {
    return [factor](const Tensor&, const Tensor& output) { scale(output, factor); };
  };
  CHECK(caught("gelu_forward fp32 B=1 T=5", scaled(1.00003), "output"));
  CHECK(caught("gelu_forward fp16 B=1 T=5", scaled(1.002), "output"));
  CHECK(caught("gelu_forward bf16 B=1 T=5", scaled(1.015), "output"));
}

TEST_CASE("a kernel that misbehaves fails, with the cause") {
  const std::string name = "gelu_forward fp32 B=2 T=3 C=64";
  const auto unwritten_tail = [](const Tensor&, const Tensor& output) {
    std::memset(output.as<float>() + output.size() - 1, 0xff, sizeof(float));
  };
  CHECK(caught(name, unwritten_tail, "[5, 63] is"));
  const auto past_the_end = [](const Tensor&, const Tensor& output) {
    output.as<float>()[output.size()] += 1;
  };
  CHECK(caught(name, past_the_end, "stray write at byte 153"));
  const auto into_the_input = [](const Tensor& input, const Tensor&) { scale(input, 2); };
  CHECK(caught(name, into_the_input, "of the fp32 [6, 64] input"));
  const auto drifting = [calls = 0](const Tensor&, const Tensor& output) mutable {
    scale(output, 1 + 1e-6 * calls++);
  };
  CHECK(caught(name, drifting, "other bits"));
  const auto needs_alignment = [](const Tensor& input, const Tensor& output) {
    if (reinterpret_cast<uintptr_t>(input.data) % 16 != 0) scale(output, 0);
  };
  CHECK(caught(name, needs_alignment, "shifted by an element"));
  const auto throwing = [](const Tensor&, const Tensor&) { throw Error("the launch failed"); };
  CHECK(caught(name, throwing, "the launch failed"));
}

TEST_CASE("collectives pass in a group of one, and fail when a rank's share is missing") {
  const auto device = open_reference_device();
  const auto verdicts = [&](Communicator&& communicator) {
    std::set<bool> seen;
    check_collectives(*device, communicator, {.quick = true},
                      [&](const Outcome& outcome) { seen.insert(outcome.passed); });
    return seen;
  };
  CHECK(verdicts(SoloCommunicator()) == std::set{true});
  CHECK(verdicts(DeafCommunicator()) == std::set{false});
}

}  // namespace
}  // namespace trainer::selftest
