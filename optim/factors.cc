#include "optim/factors.h"

#include <algorithm>

namespace trainer {

Factors::Factors(Arena& arena, const UpdatePlan& plan) {
  const std::vector<PlacedShard>& shards = plan.shards();
  size_t first = 0;
  for (size_t i = 0; i < shards.size(); ++i) {
    const TensorShard& shard = shards[i];
    if (shard.counted && is_factored(plan.rule_group_of(shard.tensor).method)) {
      shards_.push_back({shard.gradient, shard.region.first, shard.region.count});
    }
    if (first < shards_.size() && (i + 1 == shards.size() || shards[i + 1].tensor != shard.tensor)) {
      add_jobs(shard.tensor, shard.region.columns, first);
      first = shards_.size();
    }
  }
  int64_t lines = 0;
  for (const UpdateTensor& tensor : plan.tensor_table()) {
    if (tensor.first_line >= 0) lines += tensor.rows + tensor.all_columns;
  }
  shard_table_ = take_table<LinePiece>(arena, std::ssize(shards_));
  job_table_ = take_table<LineJob>(arena, std::ssize(jobs_));
  sums_ = arena.take(DType::kF32, lines);
  values_ = arena.take(DType::kF32, lines);
}

void Factors::add_jobs(size_t tensor, int64_t columns, size_t first_shard) {
  const IndexRange range{static_cast<int64_t>(first_shard),
                         static_cast<int64_t>(shards_.size() - first_shard)};
  const auto add = [&](int64_t begin, int64_t end, int64_t most, int32_t is_rows) {
    for (int64_t line = begin; line < end; line += most) {
      jobs_.push_back({range, line, static_cast<int32_t>(std::min(most, end - line)),
                       static_cast<int32_t>(tensor), is_rows});
    }
  };
  add(shards_[first_shard].first / columns, ceil_div(shards_.back().first + shards_.back().count, columns),
      LineJob::kRows, 1);
  add(0, columns, LineJob::kColumns, 0);
}

void Factors::start(const UpdateContext& context) const {
  if (values_.empty()) return;
  context.stream.zero(values_);
  context.upload(shards_, shard_table_);
  context.upload(jobs_, job_table_);
}

void Factors::update(const UpdateContext& context, const UpdatePass& pass) const {
  const auto& rule = std::get<AdafactorRule<true>>(pass.rule);
  context.stream.zero(sums_);
  context.kernels.sum_lines({pass.inputs, job_table_, shard_table_, pass.gradients, sums_});
  context.sum_over_model(sums_);
  context.kernels.update_factors(pass.inputs, sums_, rule.second, rule.square_epsilon);
}

}  // namespace trainer
