// Sorts a rank's shards into rule groups that share a rule, cuts those into sub-groups, and those into tiles.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/arena.h"
#include "core/update/tables.h"
#include "optim/options.h"
#include "optim/registry.h"

namespace trainer {

struct RuleGroup {
  std::optional<TensorKind> kind;  // None for frozen tensors.
  Method method;                   // The method as it is at the first step.
  IndexRange sub_groups;
};

// What the update brings in, steps and puts back at once.
struct SubGroup {
  size_t rule_group = 0;
  int64_t size = 0;  // In elements, with the gaps that keep shards aligned.
  IndexRange shards;
  IndexRange tiles;
};

struct PlacedShard : TensorShard {
  size_t sub_group = 0;
  int64_t state = 0;  // Its offset in each of the sub-group's arrays.
};

// One sub-group's arrays, end to end.
struct Record {
  Tensor master_weights;  // They are left out if the fp32 weights serve as master weights.
  std::array<Tensor, kStateSlots> state;
};

class UpdatePlan {
 public:
  UpdatePlan(const OptimizerOptions& options, std::vector<LogicalTensor> tensors,
             const std::vector<TensorShard>& shards, DType precision);

  const std::vector<LogicalTensor>& tensors() const { return tensors_; }
  const std::vector<RuleGroup>& rule_groups() const { return rule_groups_; }
  const RuleGroup& rule_group_of(size_t tensor) const { return rule_groups_[tensor_rule_groups_[tensor]]; }
  const std::vector<SubGroup>& sub_groups() const { return sub_groups_; }
  const std::vector<PlacedShard>& shards() const { return shards_; }
  int64_t tile_count() const { return tile_count_; }
  bool has_masters() const { return has_masters_; }

  Record record(Arena& arena, const SubGroup& group) const;
  int64_t record_bytes(const SubGroup& group) const;

  // The tables that kernels read. Frozen tensors count in no sum.
  std::vector<FlatTile> tiles() const;
  std::vector<UpdateTensor> tensor_table() const;

 private:
  void place(size_t rule_group, TensorShard shard, int64_t limit);

  std::vector<LogicalTensor> tensors_;
  DType state_precision_;
  bool has_masters_;
  std::vector<RuleGroup> rule_groups_;
  std::vector<size_t> tensor_rule_groups_;
  std::vector<SubGroup> sub_groups_;
  std::vector<PlacedShard> shards_;
  int64_t tile_count_ = 0;
};

bool is_factored(const Method& method);

}  // namespace trainer
