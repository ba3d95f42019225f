#include "trainer/selftest/reference.h"

#include <chrono>
#include <cstring>
#include <new>

#include "core/arena.h"
#include "trainer/selftest/reference_kernels.h"
#include "trainer/selftest/reference_updates.h"

namespace trainer::selftest {
namespace {

class ClockEvent final : public Event {
 public:
  void mark() { time_ = std::chrono::steady_clock::now(); }
  bool complete() override { return true; }
  void synchronize() override {}
  double milliseconds_since(const Event& earlier) const override {
    const auto elapsed = time_ - dynamic_cast<const ClockEvent&>(earlier).time_;
    return std::chrono::duration<double, std::milli>(elapsed).count();
  }

 private:
  std::chrono::steady_clock::time_point time_;
};

class ImmediateStream final : public Stream {
 public:
  void record(Event& event) override { dynamic_cast<ClockEvent&>(event).mark(); }
  void wait(Event& /*event*/) override {}
  void synchronize() override {}
  void copy(const Tensor& source, const Tensor& destination) override {
    ensure(source.bytes() == destination.bytes(), "the two sides of a copy differ in size");
    if (!source.empty()) std::memcpy(destination.data, source.data, source.bytes());
  }
  void zero(const Tensor& tensor) override {
    if (!tensor.empty()) std::memset(tensor.data, 0, tensor.bytes());
  }
};

class ReferenceDevice final : public Device {
 public:
  const DeviceInfo& info() const override { return info_; }

  Buffer allocate(int64_t bytes, MemoryKind kind) override {
    static constexpr std::align_val_t kAlignment{Arena::kAlignment};
    Device* owner = kind == MemoryKind::kDevice ? this : nullptr;
    return {{owner, ::operator new(bytes, kAlignment), DType::kU8, bytes, 1},
            [](void* data) { ::operator delete(data, kAlignment); }};
  }

  std::unique_ptr<Stream> create_stream(StreamRole /*role*/) override {
    return std::make_unique<ImmediateStream>();
  }
  std::unique_ptr<Event> create_event() override { return std::make_unique<ClockEvent>(); }
  int64_t workspace_bytes(const KernelLimits& /*limits*/) const override { return 0; }
  std::unique_ptr<Kernels> create_kernels(Stream& /*stream*/, const Tensor& /*workspace*/,
                                          const KernelLimits& /*limits*/) override {
    return std::make_unique<ReferenceKernels>();
  }
  std::unique_ptr<UpdateKernels> create_update_kernels(Stream& /*stream*/) override {
    return make_reference_update_kernels();
  }

 private:
  DeviceInfo info_{.kind = "cpu", .name = "fp64 reference"};
};

}  // namespace

std::unique_ptr<Device> open_reference_device() { return std::make_unique<ReferenceDevice>(); }

}  // namespace trainer::selftest
