// One GPU: what it is, its memory, and the way to its streams and kernels.
#include <cuda_runtime_api.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "cuda/backend.h"
#include "cuda/gpu.h"
#include "cuda/kernel_set.h"
#include "cuda/kernels/compiled_code.h"
#include "cuda/status.h"
#include "cuda/stream.h"
#include "cuda/update/operations.h"

namespace trainer::cuda {
namespace {

constexpr int kOldestCapability = 75;
constexpr int64_t kHopperSharedBytes = int64_t{227} * 1024;

// Formats the UUID as nvidia-smi prints it.
std::string format_uuid(const cudaUUID_t& uuid) {
  std::string text = "GPU";
  for (int i = 0; i < 16; ++i) {
    if (i == 0 || (i >= 4 && i <= 10 && i % 2 == 0)) text += '-';
    text += fmt::format("{:02x}", static_cast<unsigned char>(uuid.bytes[i]));
  }
  return text;
}

// The driver chooses which compiled code the current GPU runs. Returns that code's compute capability.
int require_code_for(int index, const cudaDeviceProp& gpu) {
  cudaFuncAttributes attributes{};
  const cudaError_t status = load_a_kernel(attributes);
  constexpr std::array kLackOfCode{cudaErrorNoKernelImageForDevice, cudaErrorInvalidDeviceFunction,
                                   cudaErrorUnsupportedPtxVersion, cudaErrorJitCompilerNotFound,
                                   cudaErrorJitCompilationDisabled};
  if (std::ranges::count(kLackOfCode, status) > 0) {
    static_cast<void>(cudaGetLastError());
    throw InputError(
        fmt::format("GPU {0} ({1}) has compute capability {2}.{3}, and this binary has no code that it can "
                    "run, having been "
                    "built for {4}; build it with tools/build --//tools/rules:cuda_archs={2}{3}",
                    index, gpu.name, gpu.major, gpu.minor, fmt::join(built_capabilities(), ",")));
  }
  check(status, fmt::format("load a kernel on GPU {}", index));
  return attributes.ptxVersion;
}

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int index) {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, index), fmt::format("describe GPU {}", index));
    gpu_ = {.capability = 10 * properties.major + properties.minor,
            .multiprocessors = properties.multiProcessorCount,
            .max_shared_bytes = static_cast<int64_t>(properties.sharedMemPerBlockOptin)};
    if (gpu_.capability < kOldestCapability) {
      throw InputError(
          fmt::format("GPU {} ({}) has compute capability {}.{}, and CUDA 13 needs 7.5 or later; choose "
                      "another with trainer.devices, or set trainer.device=cpu",
                      index, properties.name, properties.major, properties.minor));
    }
    const cudaError_t status = cudaSetDevice(index);
    if (status == cudaErrorMemoryAllocation || status == cudaErrorDevicesUnavailable) {
      static_cast<void>(cudaGetLastError());
      throw Error(
          fmt::format("cannot open GPU {} ({}): {}; nvidia-smi lists the processes that hold it, and "
                      "trainer.devices chooses another",
                      index, properties.name, cudaGetErrorString(status)));
    }
    check(status, fmt::format("open GPU {}", index));
    gpu_.compiled_for = require_code_for(index, properties);
    info_ = describe_gpu(gpu_.capability, gpu_.multiprocessors);
    info_.name = properties.name;
    info_.uuid = format_uuid(properties.uuid);
    info_.total_memory = static_cast<int64_t>(properties.totalGlobalMem);
  }

  const DeviceInfo& info() const override { return info_; }

  int64_t free_memory() const override {
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "read the free memory");
    return static_cast<int64_t>(free);
  }

  Buffer allocate(int64_t bytes, MemoryKind kind) override {
    if (bytes == 0) return {};
    void* data = nullptr;
    if (kind == MemoryKind::kPinnedHost) {
      check(cudaMallocHost(&data, bytes),
            fmt::format("pin {} MiB of host memory", ceil_div(bytes, kMebibyte)));
      return {{nullptr, data, DType::kU8, bytes}, Destroyer<cudaFreeHost>{}};
    }
    const cudaError_t status = cudaMalloc(&data, bytes);
    if (status == cudaErrorMemoryAllocation) fail_to_allocate(bytes);
    check(status, "allocate device memory");
    return {{this, data, DType::kU8, bytes}, Destroyer<cudaFree>{}};
  }

  std::unique_ptr<Stream> create_stream(StreamRole role) override { return make_stream(role); }
  std::unique_ptr<Event> create_event() override { return make_event(cudaEventDisableTiming); }
  std::unique_ptr<Event> create_timed_event() override { return make_event(cudaEventDefault); }

  int64_t workspace_bytes(const KernelLimits& limits) const override {
    return kernel_workspace_bytes(gpu_, limits);
  }

  std::unique_ptr<Kernels> create_kernels(Stream& stream, const Tensor& workspace,
                                          const KernelLimits& limits) override {
    return make_kernels(gpu_, stream, workspace, limits);
  }

  std::unique_ptr<UpdateKernels> create_update_kernels(Stream& stream) override {
    return make_update_kernels({gpu_, native_stream(stream)});
  }

 private:
  [[noreturn]] void fail_to_allocate(int64_t bytes) const {
    cudaGetLastError();
    throw Error(fmt::format(
        "{} has {} of {} MiB free, and {} MiB are needed; use a smaller micro-batch, or free the GPU of "
        "other processes",
        info_.name, free_memory() / kMebibyte, info_.total_memory / kMebibyte, ceil_div(bytes, kMebibyte)));
  }

  Gpu gpu_;
  DeviceInfo info_;
};

}  // namespace

std::optional<int64_t> hopper_workspace_bytes(const KernelLimits& limits) {
  return kernel_workspace_bytes(
      {kHopperCapability, kHopperMultiprocessors, kHopperSharedBytes, kHopperCapability}, limits);
}

std::unique_ptr<Device> open_device(int index) {
  const Availability available = probe();
  if (available.device_count == 0) throw InputError(available.problem);
  if (index < 0 || index >= available.device_count) {
    throw InputError(fmt::format("there is no GPU {}: this process sees {}; check CUDA_VISIBLE_DEVICES",
                                 index, available.device_count));
  }
  return std::make_unique<CudaDevice>(index);
}

}  // namespace trainer::cuda
