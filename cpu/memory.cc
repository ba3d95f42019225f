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

// A group is also bound by every group above it.
int64_t group_limit(std::filesystem::path folder, const std::filesystem::path& group, const char* file) {
  int64_t limit = read_limit(folder / file);
  for (const auto& name : group.relative_path()) {
    folder /= name;
    limit = std::min(limit, read_limit(folder / file));
  }
  return limit;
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
  int64_t usable = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  const std::filesystem::path mount = root / "sys/fs/cgroup";
  std::ifstream groups(root / "proc/self/cgroup");
  // A line is id:controllers:path, and version 2 lists no controllers.
  for (std::string id, controllers, group; std::getline(groups, id, ':') &&
                                           std::getline(groups, controllers, ':') &&
                                           std::getline(groups, group);) {
    if (controllers.empty()) {
      usable = std::min(usable, group_limit(mount, group, "memory.max"));
    } else if (controllers.find("memory") != std::string::npos) {
      usable = std::min(usable, group_limit(mount / "memory", group, "memory.limit_in_bytes"));
    }
  }
  return usable;
}

}  // namespace trainer::cpu
