// Finds the processors that a process may use, from its affinity mask and its container's quota.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace trainer {

std::vector<int> allowed_processors();

struct ProcessorQuota {
  double processors = 0;
  std::string group;  // The processes of this control group share the quota.
};

// Returns the tightest quota of this process's control group and its ancestors, in cgroup v1 or v2. `root` is
// where /proc and /sys are found.
std::optional<ProcessorQuota> processor_quota(const std::filesystem::path& root = "/");

}  // namespace trainer
