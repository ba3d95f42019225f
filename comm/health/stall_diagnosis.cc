#include "comm/health/stall_diagnosis.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <optional>
#include <utility>
#include <vector>

namespace trainer {
namespace {

// Groups ranks by a value on which they should all agree.
using RanksByValue = std::map<int64_t, std::vector<const RankState*>>;

// Groups the ranks of each process group by the number of collectives that they have issued.
std::map<std::pair<size_t, int>, RanksByValue> ranks_by_collective_count(std::span<const RankState> ranks) {
  std::map<std::pair<size_t, int>, RanksByValue> groups;
  for (const RankState& state : ranks) {
    const std::vector<Heartbeat::Count>& counts = state.heartbeat.counts;
    for (size_t index = 0; index < counts.size(); ++index) {
      groups[{index, counts[index].first_member}][counts[index].collectives].push_back(&state);
    }
  }
  return groups;
}

// Returns the likeliest culprit among the ranks that wait for nobody. It prefers one that lags behind its
// process group, and then the one that stopped first.
const RankState* find_hung(std::span<const RankState> ranks) {
  std::map<const RankState*, bool> behind;
  for (const auto& [group, by_value] : ranks_by_collective_count(ranks)) {
    for (const RankState* state : by_value.begin()->second) behind[state] |= by_value.size() > 1;
  }
  const RankState* hung = nullptr;
  for (const RankState& state : ranks) {
    if (state.heartbeat.wait != Wait::kNone) continue;
    if (hung == nullptr || std::pair(behind[&state], state.idle) > std::pair(behind[hung], hung->idle)) {
      hung = &state;
    }
  }
  return hung;
}

// If the ranks disagree, returns one that has the rarest value and one that has the commonest.
std::optional<std::pair<const RankState*, const RankState*>> find_mismatch(const RanksByValue& by_value) {
  if (by_value.size() < 2) return std::nullopt;
  const auto [odd, usual] =
      std::ranges::minmax_element(by_value, {}, [](const RanksByValue::value_type& entry) {
        return std::pair(entry.second.size(), -entry.second.front()->rank);
      });
  return std::pair(odd->second.front(), usual->second.front());
}

const char* awaited(const RankState& state) {
  return state.heartbeat.wait == Wait::kMessage ? "a control message" : "a collective";
}

}  // namespace

std::string blame(const RankState& state, const std::string& cause) {
  return fmt::format("rank {} on {}: {} ({})", state.rank, state.host, cause, state.heartbeat.describe());
}

std::string explain_stall(std::span<const RankState> ranks, std::chrono::duration<double> timeout) {
  const std::string standstill = fmt::format("made no progress for {:g} s", timeout.count());
  const std::string advice = "if the work is only slow, raise TRAINER_STALL_TIMEOUT";
  if (const RankState* hung = find_hung(ranks)) return blame(*hung, standstill + "; " + advice);

  RanksByValue by_wait;
  for (const RankState& state : ranks) by_wait[static_cast<int>(state.heartbeat.wait)].push_back(&state);
  auto mismatch = find_mismatch(by_wait);
  for (const auto& [group, by_value] : ranks_by_collective_count(ranks)) {
    if (!mismatch) mismatch = find_mismatch(by_value);
  }
  if (mismatch) {
    const auto [odd, usual] = *mismatch;
    return blame(*odd,
                 fmt::format("is out of step, and the job {}: rank {} waits for {} ({}), but rank {} for {}",
                             standstill, usual->rank, awaited(*usual), usual->heartbeat.describe(), odd->rank,
                             awaited(*odd)));
  }
  return fmt::format("the job {}: every rank waits for {} ({}), so a GPU or the network may hang; {}",
                     standstill, awaited(ranks.front()), ranks.front().heartbeat.describe(), advice);
}

}  // namespace trainer
