// Deals positions out to weighted sources, evenly and as a pure function: any position costs the same.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace trainer {

class Interleaving {
 public:
  struct Draw {
    size_t source = 0;
    int64_t number = 0;  // How many that source had before.
  };

  explicit Interleaving(const std::vector<double>& weights);

  Draw at(int64_t position) const;
  // How many of the positions before this one go to the source.
  int64_t count_before(int64_t position, size_t source) const;

 private:
  // The sources are halved again and again. This is how many of a range's first `count` go to its first half.
  int64_t first_half(size_t middle, int64_t count) const;
  double divide(const std::vector<double>& weights, size_t first, size_t end);

  std::vector<uint64_t> shares_;  // Of the first half, in fixed point, for the range with this middle.
};

}  // namespace trainer
