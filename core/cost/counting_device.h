// A device that computes nothing and reports the cost of each kernel instead. Running the real code on it
// gives a step's memory, operations and traffic, so none of them has a formula that could drift from the
// code.
#pragma once

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "core/cost/cost.h"
#include "core/device.h"
#include "core/kernels.h"

namespace trainer {

using CostSink = std::function<void(const Cost& cost)>;

// Returns kernels that only report their costs, so their tensors need no memory.
std::unique_ptr<Kernels> make_counting_kernels(CostSink sink);
// Returns one cost for each call that `work` makes.
std::vector<Cost> count_costs(const std::function<void(Kernels&)>& work);

// Its device memory has sizes but no addresses. Its host memory is real.
class CountingDevice final : public Device {
 public:
  // `real` tells the sizes of workspaces, and must outlive this.
  explicit CountingDevice(
      const Device& real, CostSink sink = [](const Cost& /*cost*/) {})
      : real_(real), sink_(std::move(sink)) {}

  const DeviceInfo& info() const override { return real_.info(); }
  int64_t workspace_bytes(const KernelLimits& limits) const override { return real_.workspace_bytes(limits); }

  Buffer allocate(int64_t bytes, MemoryKind kind) override;
  std::unique_ptr<Stream> create_stream(StreamRole role) override;
  std::unique_ptr<Event> create_event() override;
  std::unique_ptr<Kernels> create_kernels(Stream& stream, const Tensor& workspace,
                                          const KernelLimits& limits) override;
  std::unique_ptr<UpdateKernels> create_update_kernels(Stream& stream) override;

 private:
  const Device& real_;
  CostSink sink_;
};

}  // namespace trainer
