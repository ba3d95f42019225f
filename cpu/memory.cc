#include "cpu/memory.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <string>

#include "core/arena.h"

namespace trainer::cpu {
namespace {

constexpr int64_t kHugePage = 2 * kMebibyte;
constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

// A missing file, or the word "max", means no limit.
int64_t read_limit(const std::filesystem::path& path) {
  int64_t limit = 0;
  return std::ifstream(path) >> limit ? limit : kUnlimited;
}

// The number after `name` in a file of names and numbers.
int64_t read_field(const std::filesystem::path& path, const std::string& name, int64_t fallback) {
  std::ifstream file(path);
  int64_t value = 0;
  for (std::string word; file >> word;) {
    if (word == name && file >> value) return value;
  }
  return fallback;
}

// The least `measure(folder, is version 1)` of this process's control groups, and of all groups above them.
template <typename Measure>
int64_t least_over_groups(const std::filesystem::path& root, const Measure& measure) {
  int64_t least = kUnlimited;
  std::ifstream groups(root / "proc/self/cgroup");
  // A line is id:controllers:path, and version 2 lists no controllers.
  for (std::string id, controllers, group; std::getline(groups, id, ':') &&
                                           std::getline(groups, controllers, ':') &&
                                           std::getline(groups, group);) {
    const bool old = !controllers.empty();
    if (old && controllers.find("memory") == std::string::npos) continue;
    std::filesystem::path folder = root / (old ? "sys/fs/cgroup/memory" : "sys/fs/cgroup");
    least = std::min(least, measure(folder, old));
    for (const auto& name : std::filesystem::path(group).relative_path())
      least = std::min(least, measure(folder /= name, old));
  }
  return least;
}

int64_t group_limit(const std::filesystem::path& folder, bool old) {
  return read_limit(folder / (old ? "memory.limit_in_bytes" : "memory.max"));
}

}  // namespace

Buffer allocate_buffer(Device* owner, int64_t bytes) {
  const int64_t alignment = bytes >= kHugePage ? kHugePage : Arena::kAlignment;
  const int64_t padded = round_up(std::max<int64_t>(bytes, 1), alignment);
  void* data = std::aligned_alloc(alignment, padded);
  if (data == nullptr) {
    throw Error(fmt::format("cannot allocate {} MiB of host memory; use a smaller micro-batch or model",
                            ceil_div(bytes, kMebibyte)));
  }
  // Only a hint, which a kernel without transparent huge pages refuses.
  if (alignment == kHugePage) static_cast<void>(madvise(data, padded, MADV_HUGEPAGE));
  return {Tensor{owner, data, DType::kU8, bytes, 1}, [](void* memory) { std::free(memory); }};
}

int64_t usable_memory(const std::filesystem::path& root) {
  return std::min(int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE),
                  least_over_groups(root, group_limit));
}

int64_t free_memory(const std::filesystem::path& root) {
  const int64_t in_groups = least_over_groups(root, [](const std::filesystem::path& folder, bool old) {
    return group_limit(folder, old) - read_field(folder / "memory.stat", old ? "total_rss" : "anon", 0);
  });
  return std::min(in_groups, 1024 * read_field(root / "proc/meminfo", "MemAvailable:", kUnlimited / 1024));
}

}  // namespace trainer::cpu
