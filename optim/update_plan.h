// Sorts a rank's pieces into families that share a rule, cuts those into sub-groups, and those into tiles.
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

struct Family {
  std::optional<TensorKind> kind;  // None for frozen tensors.
  Method method;                   // At the first step.
  IndexRange sub_groups;
};

// What the update brings in, steps and puts back at once.
struct SubGroup {
  size_t family = 0;
  int64_t size = 0;  // In elements, with the gaps that keep pieces aligned.
  IndexRange pieces;
  IndexRange tiles;
};

struct PlacedPiece : Piece {
  size_t sub_group = 0;
  int64_t state = 0;  // Its offset in each of the sub-group's arrays.
};

// One sub-group's arrays, end to end.
struct Record {
  Tensor master_weights;  // Left out where the fp32 weights serve.
  std::array<Tensor, kStateSlots> state;
};

class UpdatePlan {
 public:
  UpdatePlan(const OptimizerOptions& options, std::vector<LogicalTensor> tensors,
             const std::vector<Piece>& pieces, DType precision);

  const std::vector<LogicalTensor>& tensors() const { return tensors_; }
  const std::vector<Family>& families() const { return families_; }
  const Family& family_of(size_t tensor) const { return families_[tensor_families_[tensor]]; }
  const std::vector<SubGroup>& sub_groups() const { return sub_groups_; }
  const std::vector<PlacedPiece>& pieces() const { return pieces_; }
  int64_t tile_count() const { return tile_count_; }
  bool has_masters() const { return has_masters_; }

  Record record(Arena& arena, const SubGroup& group) const;
  int64_t record_bytes(const SubGroup& group) const;

  // The tables that kernels read. Frozen tensors count in no sum.
  std::vector<FlatTile> tiles() const;
  std::vector<UpdateTensor> tensor_table() const;

 private:
  void place(size_t family, Piece piece, int64_t limit);

  std::vector<LogicalTensor> tensors_;
  DType state_precision_;
  bool has_masters_;
  std::vector<Family> families_;
  std::vector<size_t> tensor_families_;
  std::vector<SubGroup> sub_groups_;
  std::vector<PlacedPiece> pieces_;
  int64_t tile_count_ = 0;
};

bool is_factored(const Method& method);

}  // namespace trainer
