#include "trainer/metrics/pace.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/text.h"
#include "trainer/metrics/console.h"

namespace trainer {
namespace {

// An empty `total` takes its names from `figures`.
void add_to(std::vector<Figure>& total, std::span<const Figure> figures) {
  if (total.empty()) return total.assign(figures.begin(), figures.end());
  for (size_t i = 0; i < figures.size(); ++i) {
    total[i].amount += figures[i].amount;
    total[i].basis += figures[i].basis;
  }
}

}  // namespace

std::string describe(std::span<const Figure> figures, std::optional<double> seconds) {
  std::string text;
  for (const Figure& figure : figures) {
    if (figure.is_rate() && seconds)
      text += fmt::format("  {:.0f} {}", figure.amount / *seconds, figure.name);
    if (figure.basis > 0) text += fmt::format("  {} {:.2f}%", figure.name, figure.percent());
  }
  std::ranges::replace(text, '_', ' ');
  return text;
}

void Pace::add(int64_t tokens, double milliseconds, const std::optional<double>& mfu,
               const std::optional<SlowestRank>& slowest, std::span<const Figure> figures) {
  ++steps_;
  tokens_ += tokens;
  add_to(figures_, figures);
  milliseconds_ += milliseconds;
  milliseconds_at_peak_ += mfu.value_or(0) * milliseconds;
  if (slowest) delays_ms_[{slowest->rank, slowest->host}] += slowest->busy_ms - slowest->median_busy_ms;
}

std::string Pace::speed() const {
  if (!figures_.empty()) return describe(figures_, milliseconds_ / 1000).erase(0, 2);
  return fmt::format(
      "{} tokens/s{}", with_commas(std::llround(1000 * static_cast<double>(tokens_) / milliseconds_)),
      milliseconds_at_peak_ > 0 ? fmt::format("  MFU {:.1f}%", 100 * milliseconds_at_peak_ / milliseconds_)
                                : "");
}

std::string Pace::time_left(int64_t steps) const {
  return duration_text(milliseconds_ / 1000 * static_cast<double>(steps) / static_cast<double>(steps_)) +
         " left";
}

std::string Pace::straggler() const {
  constexpr double kNotableShare = 0.15;
  constexpr double kNotableMilliseconds = 100;
  const auto worst = std::ranges::max_element(delays_ms_, {}, [](const auto& entry) { return entry.second; });
  if (worst == delays_ms_.end() ||
      worst->second < std::max(kNotableShare * milliseconds_, kNotableMilliseconds))
    return "";
  const auto& [rank, host] = worst->first;
  return fmt::format("  (rank {} on {} cost {:.0f}% of the time)", rank, host,
                     100 * worst->second / milliseconds_);
}

}  // namespace trainer
