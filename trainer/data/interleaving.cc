#include "trainer/data/interleaving.h"

#include <cmath>

namespace trainer {
namespace {

constexpr int kFractionBits = 62;

}  // namespace

Interleaving::Interleaving(const std::vector<double>& weights) : shares_(weights.size()) {
  if (!weights.empty()) divide(weights, 0, weights.size());
}

// Returns the range's weight.
double Interleaving::divide(const std::vector<double>& weights, size_t first, size_t end) {
  if (end - first == 1) return weights[first];
  const size_t middle = (first + end) / 2;
  const double left = divide(weights, first, middle);
  const double total = left + divide(weights, middle, end);
  if (total > 0) shares_[middle] = static_cast<uint64_t>(std::ldexp(left / total, kFractionBits));
  return total;
}

int64_t Interleaving::first_half(size_t middle, int64_t count) const {
  const __uint128_t half = __uint128_t{1} << (kFractionBits - 1);
  return static_cast<int64_t>((static_cast<__uint128_t>(count) * shares_[middle] + half) >> kFractionBits);
}

Interleaving::Draw Interleaving::at(int64_t position) const {
  size_t first = 0;
  for (size_t end = shares_.size(); end - first > 1;) {
    const size_t middle = (first + end) / 2;
    const int64_t before = first_half(middle, position);
    const bool goes_left = first_half(middle, position + 1) > before;
    position = goes_left ? before : position - before;
    (goes_left ? end : first) = middle;
  }
  return {first, position};
}

int64_t Interleaving::count_before(int64_t position, size_t source) const {
  for (size_t first = 0, end = shares_.size(); end - first > 1;) {
    const size_t middle = (first + end) / 2;
    const int64_t before = first_half(middle, position);
    position = source < middle ? before : position - before;
    (source < middle ? end : first) = middle;
  }
  return position;
}

}  // namespace trainer
