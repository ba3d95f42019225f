#include "trainer/report/comparison.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>
#include <tuple>

#include "core/error.h"

namespace trainer::report {
namespace {

std::string choose_set(const std::vector<Run>& runs, const std::string& wanted) {
  std::map<std::string, int> counts;
  for (const Run& run : runs) {
    for (const auto& name : std::views::keys(run.digest.sets)) ++counts[name];
  }
  if (wanted.empty()) {
    const auto most = std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; });
    return most == counts.end() ? "" : most->first;
  }
  if (counts.contains(wanted)) return wanted;
  throw InputError(fmt::format("--set: no run was validated on \"{}\"; {}", wanted,
                               counts.empty()
                                   ? "they have no validation, so leave it out"
                                   : fmt::format("they have {}", fmt::join(std::views::keys(counts), ", "))));
}

std::vector<std::string> differing_keys_of(const std::vector<Run>& runs) {
  std::vector<std::string> keys;
  std::set<std::string> seen = {"run.dir"};
  for (const Run& run : runs) {
    for (const auto& [key, value] : run.settings) {
      const auto differs = [&](const Run& other) {
        return !other.settings.empty() && other.setting(key) != value;
      };
      if (seen.insert(key).second && std::ranges::any_of(runs, differs)) keys.push_back(key);
    }
  }
  return keys;
}

double last_if_none(double loss) { return std::isnan(loss) ? std::numeric_limits<double>::infinity() : loss; }

}  // namespace

std::string Run::setting(const std::string& key) const {
  const auto found = std::ranges::find(settings, key, &std::pair<std::string, std::string>::first);
  return found == settings.end() ? "null" : found->second;
}

const SetDigest& Comparison::validation_of(const Run& run) const {
  static const SetDigest kAbsent;
  const auto found = run.digest.sets.find(set);
  return found == run.digest.sets.end() ? kAbsent : found->second;
}

std::string Comparison::ranking() const {
  return set.empty() ? "Ranked by the last training loss."
                     : fmt::format("Ranked by the best loss on validation set \"{}\".", set);
}

Comparison rank_runs(std::vector<Run> runs, const std::string& set) {
  Comparison comparison{.set = choose_set(runs, set), .differing_keys = differing_keys_of(runs)};
  std::ranges::stable_sort(runs, {}, [&](const Run& run) {
    return std::tuple(run.digest.status == "diverged", last_if_none(comparison.validation_of(run).best.loss),
                      last_if_none(run.digest.last_loss));
  });
  comparison.runs = std::move(runs);
  return comparison;
}

}  // namespace trainer::report
