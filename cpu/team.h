// The threads that run a kernel, with the workspace divided among them.
#pragma once

#include <functional>

#include "core/arena.h"
#include "cpu/threads.h"

namespace trainer::cpu {

class Team {
 public:
  struct Size {
    int threads = 1;
    int64_t scratch_bytes = 0;  // The scratch memory of each thread.
    int64_t max_width = 0;      // The widest gradient of a `ColumnSums`.
  };

  using Body = std::function<void(const Share& share, Arena& scratch)>;

  Team(Arena& workspace, const Size& size);

  int threads() const { return threads_; }
  // Every thread's scratch memory, for a library that divides the work itself.
  Tensor all_scratch() const { return scratch_.as_bytes(); }

  // Shares out `count` items of about `item_size` elements each. Too little work stays on fewer threads.
  void split(int64_t count, int64_t item_size, const Body& body) const;

  // The sum of what `body` returns for each share of `count` elements, taken in the order of the shares.
  double sum(int64_t count, const std::function<double(const Share&)>& body) const;

 private:
  friend class ColumnSums;

  int threads_;
  Tensor scratch_;      // bytes [threads, scratch_bytes]
  Tensor column_sums_;  // fp32 [threads, ColumnSums::kSlots * padded max_width]
  Tensor share_sums_;   // fp64 [threads]
};

// Adds rows into a gradient without atomics: each share sums its own, and `finish` takes them in order.
class ColumnSums {
 public:
  static constexpr int kSlots = 2;

  // Sums that are alive together need different slots. The gradient (fp32 [C]) may be left out.
  ColumnSums(const Team& team, const Tensor& gradient, int slot = 0);

  // Returns the share's sums, which start as zeros, or null if there is no gradient.
  float* of(const Share& share) const { return gradient_.empty() ? nullptr : partial(share.index); }
  // Serves a kernel that always forms the sums. Without a gradient, `finish` drops them.
  float* always_of(const Share& share) const { return partial(share.index); }
  void finish() const;

 private:
  float* partial(int64_t thread) const;

  Tensor partials_;
  Tensor gradient_;
  int64_t first_column_;
};

}  // namespace trainer::cpu
