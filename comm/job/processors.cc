#include "comm/job/processors.h"

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <fstream>

#include "core/error.h"
#include "core/file.h"
#include "core/text.h"

namespace trainer {
namespace {

// Returns nothing if the files are absent or set no limit, which they spell "max" or -1.
std::optional<double> quota_in(const std::filesystem::path& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<double>(quota) / static_cast<double>(period);
}

}  // namespace

std::vector<int> allowed_processors() {
  std::vector<cpu_set_t> mask(16);  // One set holds only 1,024 processors.
  const size_t bytes = mask.size() * sizeof(cpu_set_t);
  if (::sched_getaffinity(0, bytes, mask.data()) != 0) {
    throw Error("cannot read the affinity mask: " + system_error_text());
  }
  std::vector<int> processors;
  for (size_t processor = 0; processor < 8 * bytes; ++processor) {
    if (CPU_ISSET_S(processor, bytes, mask.data())) processors.push_back(static_cast<int>(processor));
  }
  return processors;
}

std::optional<ProcessorQuota> processor_quota(const std::filesystem::path& root) {
  std::optional<ProcessorQuota> tightest;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    const std::vector<std::string> fields = split_fields(line, ':');  // number, controllers, path
    if (fields.size() < 3) continue;
    const bool unified = fields[1].empty();
    if (!unified && std::ranges::count(split_fields(fields[1], ','), "cpu") == 0) continue;
    const std::filesystem::path mount = root / (unified ? "sys/fs/cgroup" : "sys/fs/cgroup/cpu");
    // The search goes up to the mount itself, which inside a container is the container's own group.
    std::filesystem::path group = line.substr(fields[0].size() + fields[1].size() + 2);
    for (;; group = group.parent_path()) {
      const std::optional<double> quota = quota_in(mount / group.relative_path());
      if (quota && (!tightest || *quota < tightest->processors)) tightest = {*quota, group.string()};
      if (!group.has_relative_path()) break;
    }
  }
  return tightest;
}

}  // namespace trainer
