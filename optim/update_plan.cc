#include "optim/update_plan.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace trainer {
namespace {

// A piece lies as far past such a boundary in the state as in the weights, so both take wide accesses.
constexpr int64_t kAlignedElements = 8;
// Large enough for disks and copy engines, and small enough for a few of them to be in flight.
constexpr int64_t kOffloadedSubGroup = 4 * kMebibyte;

TensorKind kind_of(const LogicalTensor& tensor) {
  if (tensor.shape.size() == 1) return TensorKind::kVector;
  return tensor.hidden ? TensorKind::kHiddenMatrix : TensorKind::kMatrix;
}

// The elements before a piece's first boundary make a tile of their own.
int64_t ragged_start(const Piece& piece) {
  return std::min(piece.region.count, round_up(piece.weight, kAlignedElements) - piece.weight);
}

int64_t tiles_in(const Piece& piece) {
  const int64_t start = ragged_start(piece);
  return (start > 0 ? 1 : 0) + ceil_div(piece.region.count - start, FlatTile::kMaxCount);
}

}  // namespace

bool is_factored(const Method& method) {
  return std::visit([]<typename R>(const R&) { return R::kFactored; }, method.rule);
}

UpdatePlan::UpdatePlan(const OptimizerOptions& options, std::vector<LogicalTensor> tensors,
                       const std::vector<Piece>& pieces, DType precision)
    : tensors_(std::move(tensors)),
      state_precision_(options.state_precision),
      has_masters_(!options.name.empty() && (precision != DType::kF32 || options.offload != Offload::kNone ||
                                             options.separate_masters)) {
  // Every rank finds the same families, whichever tensors it holds.
  for (const LogicalTensor& tensor : tensors_) {
    Family wanted;
    if (!tensor.frozen && !options.name.empty()) {
      wanted = {kind_of(tensor), optimizer_entry(options.name).method({options.arguments, kind_of(tensor)})};
    }
    const auto found = std::ranges::find(families_, wanted.method.rule.index(),
                                         [](const Family& family) { return family.method.rule.index(); });
    tensor_families_.push_back(found - families_.begin());
    if (found == families_.end()) families_.push_back(std::move(wanted));
  }

  int64_t limit = options.sub_group_size;
  if (limit == 0)
    limit = options.offload == Offload::kNone ? std::numeric_limits<int64_t>::max() : kOffloadedSubGroup;
  for (size_t family = 0; family < families_.size(); ++family) {
    const int64_t first = std::ssize(sub_groups_);
    for (const Piece& piece : pieces) {
      if (tensor_families_[piece.tensor] == family) place(family, piece, limit);
    }
    families_[family].sub_groups = {first, std::ssize(sub_groups_) - first};
  }
}

void UpdatePlan::place(size_t family, Piece piece, int64_t limit) {
  while (piece.region.count > 0) {
    if (sub_groups_.empty() || sub_groups_.back().family != family || sub_groups_.back().size >= limit) {
      sub_groups_.push_back({.family = family, .pieces = {std::ssize(pieces_)}, .tiles = {tile_count_}});
    }
    SubGroup& group = sub_groups_.back();
    const int64_t count = std::min(piece.region.count, limit - group.size);
    const int64_t state = round_up(group.size - piece.weight % kAlignedElements, kAlignedElements) +
                          piece.weight % kAlignedElements;
    pieces_.push_back({piece.slice(0, count), sub_groups_.size() - 1, state});
    group.size = state + count;
    ++group.pieces.count;
    group.tiles.count += tiles_in(pieces_.back());
    tile_count_ += tiles_in(pieces_.back());
    piece = piece.slice(count, piece.region.count - count);
  }
}

Record UpdatePlan::record(Arena& arena, const SubGroup& group) const {
  Record record;
  if (has_masters_) record.master_weights = arena.take(DType::kF32, group.size);
  for (int slot = 0; slot < kStateSlots; ++slot) {
    if (!families_[group.family].method.slots[slot].empty())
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
  for (const PlacedPiece& piece : pieces_) {
    const bool counted = piece.counted && family_of(piece.tensor).kind.has_value();
    for (int64_t done = 0; done < piece.region.count; done += tiles.back().count) {
      const int64_t most = done == 0 && ragged_start(piece) > 0 ? ragged_start(piece) : FlatTile::kMaxCount;
      tiles.push_back({.gradient = piece.gradient + done,
                       .weight = piece.weight + done,
                       .state = piece.state + done,
                       .first = piece.region.first + done,
                       .count = static_cast<int32_t>(std::min(most, piece.region.count - done)),
                       .tensor = static_cast<int32_t>(piece.tensor),
                       .counted = counted ? 1 : 0});
    }
  }
  return tiles;
}

std::vector<UpdateTensor> UpdatePlan::tensor_table() const {
  std::vector<UpdateTensor> table;
  int64_t lines = 0;
  for (const LogicalTensor& tensor : tensors_) {
    const Method& method = family_of(table.size()).method;
    table.push_back({.rows = tensor.rows(),
                     .all_columns = tensor.columns(),
                     .first_line = is_factored(method) ? lines : -1,
                     .subject = tensor.subject,
                     .rate_multiplier = static_cast<float>(tensor.rate_multiplier * method.rate_multiplier),
                     .decay = static_cast<float>(tensor.weight_decay)});
    if (is_factored(method)) lines += tensor.rows() + tensor.columns();
  }
  for (const Piece& piece : pieces_) {
    table[piece.tensor].column = piece.region.column;
    table[piece.tensor].columns = piece.region.columns;
  }
  return table;
}

}  // namespace trainer
