#include "cpu/team.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "cpu/vectors.h"
#include "cpu/window.h"

namespace trainer::cpu {
namespace {

// Waking a thread costs about as much as a pass over this many elements.
constexpr int64_t kElementsPerThread = 4096;

}  // namespace

Team::Team(Arena& workspace, const Size& size)
    : threads_(size.threads),
      scratch_(workspace.take(DType::kU8, threads_, round_up(size.scratch_bytes, Arena::kAlignment))),
      // The threads' sums lie on separate cache lines.
      column_sums_(workspace.take(DType::kF32, threads_,
                                  ColumnSums::kSlots * round_up(size.max_width, kFloatsPerLine))),
      share_sums_(workspace.take(DType::kF64, threads_)) {}

void Team::split(int64_t count, int64_t item_size, const Body& body) const {
  const int64_t grain = ceil_div(kElementsPerThread, std::max<int64_t>(item_size, 1));
  for_each_share(threads_, count, grain, [&](const Share& share) {
    Arena scratch(scratch_.slice_rows(share.index, 1));
    body(share, scratch);
  });
}

double Team::sum(int64_t count, const std::function<double(const Share&)>& body) const {
  const std::span<double> sums(share_sums_.as<double>(), threads_);
  std::fill(sums.begin(), sums.end(), 0.0);
  split(count, 1, [&](const Share& share, Arena&) { sums[share.index] = body(share); });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

ColumnSums::ColumnSums(const Team& team, const Tensor& gradient, int slot)
    : partials_(team.column_sums_), gradient_(gradient), first_column_(slot * (partials_.cols / kSlots)) {
  if (gradient_.empty()) return;
  ensure(gradient_.size() <= partials_.cols / kSlots, "a tensor is wider than the kernels' limits");
  for (int64_t thread = 0; thread < partials_.rows; ++thread) {
    std::fill_n(partial(thread), gradient_.size(), 0.0F);
  }
}

void ColumnSums::finish() const {
  if (gradient_.empty()) return;
  auto* total = gradient_.as<float>();
  for (int64_t thread = 0; thread < partials_.rows; ++thread) {
    add(total, partial(thread), total, gradient_.size());
  }
}

float* ColumnSums::partial(int64_t thread) const {
  return partials_.as<float>() + thread * partials_.cols + first_column_;
}

}  // namespace trainer::cpu
