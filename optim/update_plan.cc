#include "optim/update_plan.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace trainer {
namespace {

// A shard has the same offset modulo this in the state as in the weights, so both take wide accesses.
constexpr int64_t kAlignedElements = 8;
// An offloaded sub-group is large enough for disks and copy engines, and small enough for a few to be in
// flight.
constexpr int64_t kOffloadedSubGroup = 4 * kMebibyte;

TensorKind kind_of(const LogicalTensor& tensor) {
  if (tensor.shape.size() == 1) return TensorKind::kVector;
  return tensor.hidden ? TensorKind::kHiddenMatrix : TensorKind::kMatrix;
}

// The elements before a shard's first boundary make a tile of their own.
int64_t ragged_start(const TensorShard& shard) {
  return std::min(shard.region.count, round_up(shard.weight, kAlignedElements) - shard.weight);
}

int64_t tiles_in(const TensorShard& shard) {
  const int64_t start = ragged_start(shard);
  return (start > 0 ? 1 : 0) + ceil_div(shard.region.count - start, FlatTile::kMaxCount);
}

}  // namespace

bool is_factored(const Method& method) {
  return std::visit([]<typename R>(const R&) { return R::kFactored; }, method.rule);
}

UpdatePlan::UpdatePlan(const OptimizerOptions& options, std::vector<LogicalTensor> tensors,
                       const std::vector<TensorShard>& shards, DType precision)
    : tensors_(std::move(tensors)),
      state_precision_(options.state_precision),
      has_masters_(precision != DType::kF32 || options.offload != Offload::kNone ||
                   options.separate_masters) {
  // Every rank finds the same rule groups, whichever tensors it holds.
  for (const LogicalTensor& tensor : tensors_) {
    RuleGroup wanted;
    if (!tensor.frozen) {
      wanted = {kind_of(tensor), optimizer_entry(options.name).method({options.arguments, kind_of(tensor)})};
    }
    const auto found =
        std::ranges::find(rule_groups_, wanted.method.rule.index(),
                          [](const RuleGroup& rule_group) { return rule_group.method.rule.index(); });
    tensor_rule_groups_.push_back(found - rule_groups_.begin());
    if (found == rule_groups_.end()) rule_groups_.push_back(std::move(wanted));
  }

  int64_t limit = options.sub_group_size;
  if (limit == 0)
    limit = options.offload == Offload::kNone ? std::numeric_limits<int64_t>::max() : kOffloadedSubGroup;
  for (size_t rule_group = 0; rule_group < rule_groups_.size(); ++rule_group) {
    const int64_t first = std::ssize(sub_groups_);
    for (const TensorShard& shard : shards) {
      if (tensor_rule_groups_[shard.tensor] == rule_group) place(rule_group, shard, limit);
    }
    rule_groups_[rule_group].sub_groups = {first, std::ssize(sub_groups_) - first};
  }
}

void UpdatePlan::place(size_t rule_group, TensorShard shard, int64_t limit) {
  while (shard.region.count > 0) {
    if (sub_groups_.empty() || sub_groups_.back().rule_group != rule_group ||
        sub_groups_.back().size >= limit) {
      sub_groups_.push_back(
          {.rule_group = rule_group, .shards = {std::ssize(shards_)}, .tiles = {tile_count_}});
    }
    SubGroup& group = sub_groups_.back();
    const int64_t count = std::min(shard.region.count, limit - group.size);
    const int64_t state = round_up(group.size - shard.weight % kAlignedElements, kAlignedElements) +
                          shard.weight % kAlignedElements;
    shards_.push_back({shard.slice(0, count), sub_groups_.size() - 1, state});
    group.size = state + count;
    ++group.shards.count;
    group.tiles.count += tiles_in(shards_.back());
    tile_count_ += tiles_in(shards_.back());
    shard = shard.slice(count, shard.region.count - count);
  }
}

Record UpdatePlan::record(Arena& arena, const SubGroup& group) const {
  Record record;
  if (has_masters_) record.master_weights = arena.take(DType::kF32, group.size);
  for (int slot = 0; slot < kStateSlots; ++slot) {
    if (!rule_groups_[group.rule_group].method.slots[slot].empty())
      record.state[slot] = arena.take(state_precision_, group.size);
  }
  return record;
}

int64_t UpdatePlan::record_bytes(const SubGroup& group) const {
  Arena arena;
  record(arena, group);
  return arena.used();
}

std::vector<FlatTile> UpdatePlan::tiles() const {
  std::vector<FlatTile> tiles;
  tiles.reserve(tile_count_);
  for (const PlacedShard& shard : shards_) {
    const bool counted = shard.counted && rule_group_of(shard.tensor).kind.has_value();
    for (int64_t done = 0; done < shard.region.count; done += tiles.back().count) {
      const int64_t most = done == 0 && ragged_start(shard) > 0 ? ragged_start(shard) : FlatTile::kMaxCount;
      tiles.push_back({.gradient = shard.gradient + done,
                       .weight = shard.weight + done,
                       .state = shard.state + done,
                       .first = shard.region.first + done,
                       .count = static_cast<int32_t>(std::min(most, shard.region.count - done)),
                       .tensor = static_cast<int32_t>(shard.tensor),
                       .counted = counted ? 1 : 0});
    }
  }
  return tiles;
}

std::vector<UpdateTensor> UpdatePlan::tensor_table() const {
  std::vector<UpdateTensor> table;
  int64_t lines = 0;
  for (const LogicalTensor& tensor : tensors_) {
    const Method& method = rule_group_of(table.size()).method;
    table.push_back({.rows = tensor.rows(),
                     .all_columns = tensor.columns(),
                     .first_line = is_factored(method) ? lines : -1,
                     .subject = tensor.subject,
                     .rate_multiplier = static_cast<float>(tensor.rate_multiplier * method.rate_multiplier),
                     .decay = static_cast<float>(tensor.weight_decay)});
    if (is_factored(method)) lines += tensor.rows() + tensor.columns();
  }
  for (const TensorShard& shard : shards_) {
    table[shard.tensor].column = shard.region.column;
    table[shard.tensor].columns = shard.region.columns;
  }
  return table;
}

}  // namespace trainer
