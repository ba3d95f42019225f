#include "trainer/metrics/progress_bar.h"

#include <fmt/format.h>

#include <algorithm>

namespace trainer {

std::string progress_bar(double share, const std::vector<std::string>& figures, size_t columns) {
  // Of a fixed length, so that it does not shake as the figures change.
  const size_t length = std::clamp<size_t>(columns / 5, 4, 40);
  std::string bar(static_cast<size_t>(std::clamp(share, 0.0, 1.0) * static_cast<double>(length)), '=');
  if (bar.size() < length) bar += '>';
  std::string line = fmt::format("[{:<{}}] {:3}%", bar, length, static_cast<int>(100 * share));
  for (const std::string& figure : figures) {
    if (line.size() + 2 + figure.size() > columns) break;
    line += "  " + figure;
  }
  line.resize(columns, ' ');
  return line;
}

}  // namespace trainer
