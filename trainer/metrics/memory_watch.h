// Warns, once for the device and once for the host, when a rank's free memory gets low.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "comm/job/job.h"
#include "trainer/metrics/metered_device.h"
#include "trainer/metrics/metrics_log.h"

namespace trainer {

class MemoryWatch {
 public:
  // `host` is null where the device is the CPU.
  MemoryWatch(int rank, const Device& device, const Device* host);

  // This is cheap, since it queries the devices only every few seconds.
  void check();

 private:
  int rank_;
  std::vector<const Device*> watched_;
  std::chrono::steady_clock::time_point next_look_;
};

// Every rank calls it. Prints the job's highest peak, and returns this rank's peaks as fields of a record.
MetricsLog::Fields report_peaks(Job& job, const MeteredDevice& device);

}  // namespace trainer
