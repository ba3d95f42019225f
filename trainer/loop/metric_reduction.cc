#include "trainer/loop/metric_reduction.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>

namespace trainer {

void count_batch(const Engine& engine, const Batch& batch, const Dataset& dataset, Tally& tally) {
  for (const MicroResult& micro : engine.results(batch)) dataset.count(micro, tally);
}

void sum_over_ranks(Job& job, Tally& tally) {
  if (tally.figures.empty() || job.size() == 1) return;
  std::string own;
  for (Figure& figure : tally.figures) {
    own += fmt::format("{} {} ", figure.amount, figure.basis);
    figure.amount = figure.basis = 0;
  }
  own += fmt::format("{}", fmt::join(tally.bad_samples, " "));
  tally.bad_samples.clear();
  for (const std::string& message : job.all_gather(own)) {
    std::istringstream numbers(message);
    for (Figure& figure : tally.figures) {
      Figure part;
      numbers >> part.amount >> part.basis;
      figure.amount += part.amount;
      figure.basis += part.basis;
    }
    for (int64_t sample = 0; numbers >> sample;) tally.bad_samples.push_back(sample);
  }
}

std::string name_samples(const Dataset& dataset, std::span<const int64_t> samples) {
  constexpr size_t kNamed = 8;
  std::vector<std::string> names(std::min(samples.size(), kNamed));
  for (size_t i = 0; i < names.size(); ++i) names[i] = dataset.name_of(samples[i]);
  if (samples.size() > kNamed) names.push_back(fmt::format("and {} more", samples.size() - kNamed));
  return fmt::format("{}", fmt::join(names, "; "));
}

}  // namespace trainer
