// Adafactor's averages of each matrix's rows and columns. They are small, so every rank keeps them all.
#pragma once

#include <vector>

#include "core/update/kernels.h"
#include "optim/context.h"
#include "optim/update_plan.h"

namespace trainer {

class Factors {
 public:
  Factors(Arena& arena, const UpdatePlan& plan);

  const Tensor& values() const { return values_; }
  void start(const UpdateContext& context) const;
  void update(const UpdateContext& context, const UpdatePass& pass) const;

 private:
  void add_jobs(size_t tensor, int64_t columns, size_t first_shard);

  std::vector<LinePiece> shards_;
  std::vector<LineJob> jobs_;
  Tensor shard_table_;
  Tensor job_table_;
  Tensor sums_;    // fp32 [lines]
  Tensor values_;  // fp32 [lines]
};

}  // namespace trainer
