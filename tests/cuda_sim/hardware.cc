#include "tests/cuda_sim/hardware.h"

#include <ranges>

#include "tests/cuda_sim/simulator.h"

namespace trainer::cuda_sim {

int64_t shared_bytes_limit() {
  const int capability = settings().capability;
  if (capability < 80) return int64_t{64} * 1024;
  if (capability == 80 || capability == 87) return int64_t{163} * 1024;
  return capability < 90 || capability >= 120 ? int64_t{99} * 1024 : kMaxSharedBytes;
}

std::vector<int> architecture_list() {
  std::vector<int> list;
  for (const int64_t capability : settings().built_for) list.push_back(static_cast<int>(10 * capability));
  if (list.empty()) list.push_back(10 * settings().capability);
  return list;
}

// Machine code runs on later GPUs of the same generation. Only the newest architecture has PTX, which the
// driver compiles for any later GPU.
std::optional<int> compiled_for() {
  const int capability = settings().capability;
  const std::set<int64_t>& built = settings().built_for;
  if (built.empty()) return capability;
  for (const int64_t each : std::views::reverse(built)) {
    if (each <= capability && (each / 10 == capability / 10 || each == *built.rbegin())) return each;
  }
  return std::nullopt;
}

}  // namespace trainer::cuda_sim
