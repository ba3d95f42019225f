#include "trainer/metrics/stragglers.h"

#include <algorithm>
#include <array>
#include <climits>

#include "core/io/host.h"

namespace trainer {

std::optional<SlowestRank> find_slowest_rank(Job& job, double busy_ms) {
  if (job.size() == 1) return std::nullopt;
  struct Timing {
    double busy_ms = 0;
    std::array<char, HOST_NAME_MAX + 1> host{};
  };
  Timing own{busy_ms};
  host_name().copy(own.host.data(), HOST_NAME_MAX);
  std::vector<Timing> timings = job.gather(own);
  if (timings.empty()) return std::nullopt;

  const auto slowest = std::ranges::max_element(timings, {}, &Timing::busy_ms);
  SlowestRank result{
      .rank = slowest - timings.begin(), .host = slowest->host.data(), .busy_ms = slowest->busy_ms};
  std::ranges::sort(timings, {}, &Timing::busy_ms);
  result.median_busy_ms = timings[(timings.size() - 1) / 2].busy_ms;
  return result;
}

}  // namespace trainer
