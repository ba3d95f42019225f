// What a task measures beside the loss. Tallies of micro-batches, ranks and steps add up.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace trainer {

struct Figure {
  std::string name;
  // With a name for the basis, the figure is the amount as a percentage of that; without, the amount per second.
  std::string basis_name;
  double amount = 0;
  double basis = 0;

  bool is_rate() const { return basis_name.empty(); }
  double percent() const { return 100 * amount / basis; }
};

struct Tally {
  std::vector<Figure> figures;       // The first, if any, ranks checkpoints: lower is better.
  std::vector<int64_t> bad_samples;  // Those whose own loss is not finite.
};

}  // namespace trainer
