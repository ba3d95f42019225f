#include "trainer/metrics/figures.h"

#include <fmt/format.h>

#include <algorithm>

namespace trainer {

void add_figures(MetricsLog::Fields& fields, std::span<const Figure> figures, std::optional<double> seconds) {
  for (const Figure& figure : figures) {
    if (figure.is_rate()) {
      if (seconds) fields.emplace_back(figure.name, figure.amount / *seconds);
    } else if (figure.basis > 0 || !seconds) {
      fields.emplace_back(figure.name, figure.percent());
      fields.emplace_back(figure.basis_name, static_cast<int64_t>(figure.basis));
    }
  }
}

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

void add_to(std::vector<Figure>& total, std::span<const Figure> figures) {
  if (total.empty()) return total.assign(figures.begin(), figures.end());
  for (size_t i = 0; i < figures.size(); ++i) {
    total[i].amount += figures[i].amount;
    total[i].basis += figures[i].basis;
  }
}

}  // namespace trainer
