#include "trainer/metrics/stragglers.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/io/host.h"

namespace trainer {

std::optional<SlowestRank> find_slowest_rank(Job& job, double busy_ms) {
  if (job.size() == 1) return std::nullopt;
  const std::vector<std::string> messages = job.gather(fmt::format("{:.6f} {}", busy_ms, host_name()));
  if (messages.empty()) return std::nullopt;
  std::vector<double> times(messages.size());
  std::ranges::transform(messages, times.begin(),
                         [](const std::string& message) { return std::stod(message); });
  const int64_t rank = std::ranges::max_element(times) - times.begin();
  std::ranges::sort(times);
  return SlowestRank{.rank = rank,
                     .host = messages[rank].substr(messages[rank].find(' ') + 1),
                     .busy_ms = times.back(),
                     .median_busy_ms = times[(times.size() - 1) / 2]};
}

}  // namespace trainer
