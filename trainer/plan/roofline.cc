#include "trainer/plan/roofline.h"

#include <algorithm>

namespace trainer {

void Roofline::add(const Cost& cost, double share) {
  auto row = std::ranges::find(rows, cost.kernel, &Row::kernel);
  if (row == rows.end()) row = rows.insert(row, {cost.kernel});
  for (Row* sum : {&*row, &total}) {
    sum->bytes += share * static_cast<double>(cost.bytes);
    sum->operations += share * static_cast<double>(cost.operations);
    if (rates) sum->milliseconds += share * cost.roofline_milliseconds(*rates);
  }
}

}  // namespace trainer
