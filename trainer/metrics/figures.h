// A task's own figures, for the records and the console.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "trainer/data/tally.h"
#include "trainer/metrics/metrics_log.h"

namespace trainer {

// With the `seconds` that they took, figures are those of training: it has rates, and leaves out a percentage
// of nothing.
void add_figures(MetricsLog::Fields& fields, std::span<const Figure> figures,
                 std::optional<double> seconds = {});
// Each has two spaces before it.
std::string describe(std::span<const Figure> figures, std::optional<double> seconds = {});

// `total` may be empty.
void add_to(std::vector<Figure>& total, std::span<const Figure> figures);

}  // namespace trainer
