#include "trainer/metrics/memory_watch.h"

#include <fmt/format.h>

#include <fstream>

#include "core/text.h"
#include "trainer/metrics/console.h"

namespace trainer {
namespace {

constexpr std::chrono::seconds kInterval(10);
// Low is under a fiftieth of the total, and also under this.
constexpr int64_t kLowBytes = 2048 * kMebibyte;

// getrusage would count the peak of the process that started this one too.
int64_t peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  int64_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kibibytes;
  }
  return 1024 * kibibytes;
}

}  // namespace

MemoryWatch::MemoryWatch(int rank, const Device& device, const Device* host)
    : rank_(rank), watched_{&device} {
  if (host != nullptr) watched_.push_back(host);
}

void MemoryWatch::check() {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_look_) return;
  next_look_ = now + kInterval;
  std::erase_if(watched_, [&](const Device* device) {
    const DeviceInfo& info = device->info();
    const int64_t free = device->free_memory();
    if (free >= std::min(info.total_memory / 50, kLowBytes)) return false;
    warn(fmt::format(
        "rank {}: only {} of the {}'s {} are free. This run takes no more, but another process could starve "
        "it",
        rank_, byte_size(free), info.kind == "cpu" ? "host" : "GPU", byte_size(info.total_memory)));
    return true;
  });
}

MetricsLog::Fields report_peaks(Job& job, const MeteredDevice& device) {
  const int64_t resident = peak_resident_bytes();
  const int64_t on_device = device.peak_bytes(MemoryKind::kDevice);
  const int64_t on_host = device.peak_bytes(MemoryKind::kPinnedHost);
  const std::vector<std::string> lines = job.all_gather(
      fmt::format("{} peak memory, on rank {}: {} on the device and {} in host buffers; {} resident",
                  on_device, job.rank(), byte_size(on_device), byte_size(on_host), byte_size(resident)));
  const std::string highest =
      std::ranges::max(lines, {}, [](const std::string& line) { return std::stoll(line); });
  if (job.is_leader()) say(highest.substr(highest.find(' ') + 1));
  return {{"peak_device_bytes", on_device}, {"peak_host_bytes", on_host}, {"peak_resident_bytes", resident}};
}

}  // namespace trainer
