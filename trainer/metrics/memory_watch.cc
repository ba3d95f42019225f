#include "trainer/metrics/memory_watch.h"

#include <fmt/format.h>

#include <fstream>

#include "core/text.h"
#include "trainer/metrics/console.h"

namespace trainer {
namespace {

constexpr std::chrono::seconds kInterval(10);
// Free memory is low if it is under a fiftieth of the total, and also under this amount.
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
  struct Peaks {
    int64_t device;
    int64_t host;
    int64_t resident;
  };
  const Peaks own{device.peak_bytes(MemoryKind::kDevice), device.peak_bytes(MemoryKind::kPinnedHost),
                  peak_resident_bytes()};
  const std::vector<Peaks> by_rank = job.all_gather(own);
  const auto highest = std::ranges::max_element(by_rank, {}, &Peaks::device);
  if (job.is_leader()) {
    say(fmt::format("peak memory, on rank {}: {} on the device and {} in host buffers; {} resident",
                    highest - by_rank.begin(), byte_size(highest->device), byte_size(highest->host),
                    byte_size(highest->resident)));
  }
  return {{"peak_device_bytes", own.device},
          {"peak_host_bytes", own.host},
          {"peak_resident_bytes", own.resident}};
}

}  // namespace trainer
