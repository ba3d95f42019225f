#include "trainer/setup/machine_rates.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <string>
#include <vector>

#include "core/error.h"
#include "core/text.h"

namespace trainer {
namespace {

// The first row whose words match counts, and a row has the bandwidth of the fastest GPU of its name.
// docs/planning.md gives the sources.
constexpr auto kGpus = std::to_array<Gpu>({
    {"GB200", 100, {2500, 8000}, 900, 63, 50, 80},
    {"B200", 100, {2250, 8000}, 900, 63, 50, 80, "b200", 180},
    {"GH200", 90, {989, 4900}, 450, 63, 50, 67},
    {"H200 NVL", 90, {835, 4800}, 63, 63, 12.5},
    {"H200", 90, {989, 4800}, 450, 63, 50, 67, "h200", 141},
    {"H100 NVL", 90, {835, 3900}, 63, 63, 12.5},
    {"H100 PCIe", 90, {756, 2000}, 63, 63, 12.5, 51},
    {"H100", 90, {989, 3350}, 450, 63, 50, 67, "h100", 80},
    {"A100", 80, {312, 2039}, 300, 31, 25, 19.5, "a100", 80},
    {"A800", 80, {312, 2039}, 31, 31, 12.5},
    {"A40", 86, {149.7, 696}, 31, 31, 12.5},
    {"A30", 80, {165, 933}, 31, 31, 12.5},
    {"A10", 86, {125, 600}, 31, 31, 12.5},
    {"L40S", 89, {362, 864}, 31, 31, 12.5, 91.6, "l40s", 48},
    {"L4", 89, {121, 300}, 31, 31, 12.5},
    {"T4", 75, {65, 320}, 16, 16, 12.5},
    {"RTX 5090", 120, {209.5, 1792}, 63, 63, 1.25, 105.2, "rtx5090", 32},
    {"RTX 4090", 89, {165.2, 1008}, 31, 31, 1.25, 82.6, "rtx4090", 24},
});

// These rates of a whole host, in GB/s, are assumed. An update reads and writes its state, and its gradients
// and weights pass through the host's memory too.
constexpr double kHostUpdateRate = 40;
constexpr double kHostDiskRate = 3;

// A CPU's rates are fixed rather than measured, so that the same command always chooses the same layout.
MachineRates processor_rates(int ranks_per_host, int threads) {
  constexpr double kThreadTflops = 0.1;
  constexpr double kThreadMemory = 10;
  constexpr double kHostMemory = 200;
  constexpr double kSharedMemoryLink = 2;
  constexpr double kHostNetwork = 1.25;
  const double memory = std::min(kThreadMemory * threads, kHostMemory / ranks_per_host);
  return {.tflops = kThreadTflops * threads,
          .memory = memory,
          .link = kSharedMemoryLink,
          .network = kHostNetwork / ranks_per_host,
          .offload = memory / 4,
          .disk = kHostDiskRate / ranks_per_host,
          .ranks_per_host = ranks_per_host};
}

}  // namespace

const Gpu& gpu_named(std::string_view flag) {
  std::string wanted = lowercase(flag);
  std::erase_if(wanted, [](unsigned char letter) { return std::isalnum(letter) == 0; });
  std::vector<std::string_view> known;
  for (const Gpu& gpu : kGpus) {
    if (gpu.flag.empty()) continue;
    if (gpu.flag == wanted || gpu.flag == "rtx" + wanted) return gpu;
    known.push_back(gpu.flag);
  }
  std::ranges::sort(known);
  throw InputError(
      fmt::format("--gpu is \"{}\", but the known GPUs are {}; for another, name the nearest and set "
                  "--gpu-memory, --tflops and --memory-bandwidth",
                  flag, fmt::join(known, ", ")));
}

const Gpu* find_gpu(const DeviceInfo& device) {
  if (device.kind != "cuda") return nullptr;
  std::string words = " " + device.name + " ";
  std::ranges::replace(words, '-', ' ');
  if (words.find(" MIG ") != std::string::npos) return nullptr;  // The device is only a slice of a GPU.
  for (const Gpu& gpu : kGpus) {
    if (words.find(fmt::format(" {} ", gpu.words)) != std::string::npos) return &gpu;
  }
  return nullptr;
}

std::optional<Rates> peak_rates(const DeviceInfo& device, DType precision) {
  const Gpu* gpu = find_gpu(device);
  return gpu == nullptr || precision == DType::kF32 ? std::nullopt : std::optional(gpu->rates);
}

MachineRates machine_rates(const DeviceInfo& device, DType precision, int ranks_per_host, int threads) {
  if (device.kind == "cpu") return processor_rates(ranks_per_host, threads);
  const Gpu* found = find_gpu(device);
  const Gpu& gpu = found != nullptr ? *found : gpu_named("a100");
  // An A100 is 16 times as slow in fp32, which stands in where the rate is not known.
  const double fp32_tflops = gpu.fp32_tflops > 0 ? gpu.fp32_tflops : gpu.rates.tflops / 16;
  // Adam has three times as many bytes of state as of gradients, and only the gradients cross to the host.
  return {.tflops = precision == DType::kF32 ? fp32_tflops : gpu.rates.tflops,
          .memory = gpu.rates.gigabytes,
          .link = gpu.link,
          .network = gpu.network,
          .offload = std::min(kHostUpdateRate / ranks_per_host, 3 * gpu.pcie),
          .disk = kHostDiskRate / ranks_per_host,
          .ranks_per_host = ranks_per_host};
}

}  // namespace trainer
