#include <fmt/format.h>

#include <fstream>
#include <string>

#include "cpu/backend.h"
#include "cpu/kernels.h"
#include "cpu/memory.h"
#include "cpu/stream.h"
#include "cpu/update/operations.h"
#include "cpu/vectors.h"

namespace trainer::cpu {
namespace {

// Matmuls reach their full rate at about a thousand rows, and lose a few percent of it at a quarter of these.
constexpr int64_t kUsefulTokens = 2048;
constexpr int64_t kHeadChunkTokens = 1024;
constexpr int64_t kModestActivationBytes = 320 * kMebibyte;
// The program and its libraries, and for each thread a stack and oneDNN's packing buffers.
constexpr int64_t kProcessReserve = 128 * kMebibyte;
constexpr int64_t kThreadReserve = 16 * kMebibyte;

std::string processor_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const size_t separator = line.find(": ");
    if (line.starts_with("model name") && separator != std::string::npos) return line.substr(separator + 2);
  }
  return "CPU";
}

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int threads)
      : threads_(threads),
        info_{.kind = "cpu",
              .name = fmt::format("{} ({}, {} thread{})", processor_name(), instruction_set(), threads,
                                  threads == 1 ? "" : "s"),
              .total_memory = usable_memory(),
              .reserved_memory = kProcessReserve + threads * kThreadReserve,
              .preferred_precision = DType::kF32,
              .useful_tokens = kUsefulTokens,
              .head_chunk_tokens = kHeadChunkTokens,
              .modest_activation_bytes = kModestActivationBytes} {}

  const DeviceInfo& info() const override { return info_; }

  int64_t free_memory() const override { return cpu::free_memory(); }

  Buffer allocate(int64_t bytes, MemoryKind kind) override {
    return allocate_buffer(kind == MemoryKind::kDevice ? this : nullptr, bytes);
  }

  std::unique_ptr<Stream> create_stream(StreamRole role) override {
    return cpu::create_stream(role, threads_);
  }
  std::unique_ptr<Event> create_event() override { return cpu::create_event(); }

  int64_t workspace_bytes(const KernelLimits& limits) const override {
    return cpu::workspace_bytes(threads_, limits);
  }

  // A compute stream holds no pending work, so kernels keep its order by running at once.
  std::unique_ptr<Kernels> create_kernels(Stream& /*stream*/, const Tensor& workspace,
                                          const KernelLimits& limits) override {
    return cpu::create_kernels(threads_, workspace, limits);
  }

  std::unique_ptr<UpdateKernels> create_update_kernels(Stream& /*stream*/) override {
    return cpu::create_update_kernels(threads_);
  }

 private:
  int threads_;
  DeviceInfo info_;
};

}  // namespace

std::unique_ptr<Device> open_device(int threads) {
  ensure(threads >= 1, "a CPU device needs at least one thread");
  return std::make_unique<CpuDevice>(threads);
}

}  // namespace trainer::cpu
