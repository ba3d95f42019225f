// Formats a comparison of runs for a terminal, for a script, and for a browser.
#pragma once

#include <string>
#include <vector>

#include "trainer/report/comparison.h"

namespace trainer::report {

struct Column {
  std::string title;
  bool numeric = false;
  std::vector<std::string> cells;  // There is one cell for each run.
};

// A column in which no run has a value is left out.
std::vector<Column> figure_columns(const Comparison& comparison);
std::vector<Column> setting_columns(const Comparison& comparison);

std::string as_table(const Comparison& comparison);
std::string as_json(const Comparison& comparison);
// Returns the JSON that the page's script draws. It holds no "<", so no text in it can end its element.
std::string chart_data(const Comparison& comparison);
// Returns one HTML file that loads nothing else.
std::string as_page(const Comparison& comparison);

}  // namespace trainer::report
