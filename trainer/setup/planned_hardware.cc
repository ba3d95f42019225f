#include "trainer/setup/planned_hardware.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "comm/job/device_binding.h"
#include "comm/job/job.h"
#include "core/kernels.h"
#include "core/update/kernels.h"
#include "cpu/backend.h"
#include "cuda/backend.h"

namespace trainer {
namespace {

constexpr int64_t kUsualGpuBytes = 80'000'000'000;
// A build without GPU kernels cannot ask for their workspace, so it assumes about the most that they take.
constexpr int64_t kAssumedWorkspaceBytes = 2048 * kMebibyte;

class AbsentGpu final : public Device {
 public:
  // Without a row of the table, it is like an H100.
  AbsentGpu(const Gpu* gpu, int64_t bytes)
      : info_(cuda::describe_gpu(cuda::kHopperCapability, cuda::kHopperMultiprocessors)) {
    info_.name = gpu != nullptr ? fmt::format("NVIDIA {}", gpu->words) : "a GPU like the H100";
    if (gpu != nullptr) info_.has_fp8 = cuda::describe_gpu(gpu->capability, 0).has_fp8;
    info_.total_memory = bytes;
  }

  const DeviceInfo& info() const override { return info_; }
  int64_t workspace_bytes(const KernelLimits& limits) const override {
    return cuda::hopper_workspace_bytes(limits).value_or(kAssumedWorkspaceBytes);
  }

  Buffer allocate(int64_t /*bytes*/, MemoryKind /*kind*/) override { refuse(); }
  std::unique_ptr<Stream> create_stream(StreamRole /*role*/) override { refuse(); }
  std::unique_ptr<Event> create_event() override { refuse(); }
  std::unique_ptr<Kernels> create_kernels(Stream& /*stream*/, const Tensor& /*workspace*/,
                                          const KernelLimits& /*limits*/) override {
    refuse();
  }
  std::unique_ptr<UpdateKernels> create_update_kernels(Stream& /*stream*/) override { refuse(); }

 private:
  [[noreturn]] static void refuse() {
    throw_internal_error("an absent GPU was put to work", std::source_location::current());
  }

  DeviceInfo info_;
};

}  // namespace

PlannedHardware::PlannedHardware(const TrainerSection& settings, const Gpu* gpu,
                                 std::optional<int64_t> gpu_bytes)
    : settings_(settings), gpu_(gpu), absent_gpu_bytes_(gpu_bytes) {
  if (gpu != nullptr && !gpu_bytes) absent_gpu_bytes_ = gpu->gigabytes * 1'000'000'000;
  if (!is_elsewhere() && settings.device != "cpu") gpus_ = cuda::probe().device_count;
  if (!is_elsewhere() && gpus_ == 0 && settings.device == "cuda") {
    absent_gpu_bytes_ = kUsualGpuBytes;
    notes_.emplace_back("there is no GPU here, so this is for an H100 of 80 GB; --gpu names another");
  }
  if (is_elsewhere() &&
      !cuda::hopper_workspace_bytes({.max_rows = 1, .max_width = 1, .attention = {1, 1, 1, 1, 8}})) {
    notes_.emplace_back(
        "this binary was built without CUDA, so the kernels' workspace is an estimate, of 2 GiB");
  }
}

std::unique_ptr<Device> PlannedHardware::open(int neighbours) const {
  if (is_elsewhere()) return std::make_unique<AbsentGpu>(gpu_, *absent_gpu_bytes_);
  if (gpus_ == 0) return open_processors(neighbours);
  return cuda::open_device(
      settings_.devices && !settings_.devices->indices.empty() ? settings_.devices->indices.front() : 0);
}

DeviceInfo PlannedHardware::host_info(int neighbours) const { return open_processors(neighbours)->info(); }

int PlannedHardware::threads(int neighbours) const {
  Job alone{Launch{}};
  return static_cast<int>(settings_.threads.value_or(std::max(share_threads(alone).threads / neighbours, 1)));
}

std::unique_ptr<Device> PlannedHardware::open_processors(int neighbours) const {
  return cpu::open_device(threads(neighbours));
}

}  // namespace trainer
