#include "trainer/checkpoint/replica_check.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "core/hash.h"

namespace trainer {
namespace {

std::string encode(const Digests& digests) {
  std::string text;
  for (const auto& [name, digest] : digests) text += fmt::format("{} {}\n", digest, name);
  return text;
}

Digests decode(const std::string& text) {
  Digests digests;
  std::istringstream lines(text);
  uint64_t digest = 0;
  for (std::string name; std::getline(lines >> digest >> std::ws, name);) digests[name] = digest;
  return digests;
}

}  // namespace

std::string describe_drift(const std::vector<Digests>& ranks) {
  std::map<std::string, std::map<uint64_t, std::vector<size_t>>> holders;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    for (const auto& [name, digest] : ranks[rank]) holders[name][digest].push_back(rank);
  }
  for (const auto& [name, versions] : holders) {
    if (versions.size() == 1) continue;
    std::vector<std::vector<size_t>> groups;
    groups.reserve(versions.size());
    for (const auto& [digest, group] : versions) groups.push_back(group);
    std::ranges::sort(groups, [](const auto& a, const auto& b) {
      return a.size() != b.size() ? a.size() > b.size() : a < b;
    });
    std::set<size_t> others;
    for (size_t i = 1; i < groups.size(); ++i) others.insert(groups[i].begin(), groups[i].end());
    return fmt::format("{} on rank {} differs from its copy on rank {}", name, fmt::join(others, ", "),
                       groups[0][0]);
  }
  return "";
}

void compare_replicas(Job& job, const Digests& digests, int64_t step) {
  // Most ranks hold just what another does, so only the first of each kind sends its whole list.
  const std::string text = encode(digests);
  const std::vector<uint64_t> kinds = job.all_gather(hash_of(text));
  const auto first_like = [&](int rank) { return std::ranges::find(kinds, kinds[rank]) - kinds.begin(); };
  if (std::ranges::count(kinds, kinds[0]) == job.size()) return;
  const std::vector<std::string> lists = job.all_gather(first_like(job.rank()) == job.rank() ? text : "");

  std::vector<Digests> ranks;
  ranks.reserve(lists.size());
  for (int rank = 0; rank < job.size(); ++rank) ranks.push_back(decode(lists[first_like(rank)]));
  if (const std::string drift = describe_drift(ranks); !drift.empty()) {
    throw Error(
        fmt::format("step {}: {}, so it was not saved; suspect faulty memory there, and run the same "
                    "command to go on from the last checkpoint",
                    step, drift));
  }
}

}  // namespace trainer
