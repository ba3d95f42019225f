#include "trainer/model/parameter_table.h"

#include <algorithm>
#include <utility>

#include "core/arena.h"

namespace trainer {

size_t ParameterTable::add_segment() {
  segment_sizes_.push_back(0);
  return segment_sizes_.size() - 1;
}

Storage ParameterTable::add(size_t segment, std::vector<Parameter> fused, int64_t row_multiple) {
  if (std::ranges::all_of(fused,
                          [&](const Parameter& parameter) { return parameter.size() <= small_up_to_; })) {
    if (!small_parts_.contains(segment)) small_parts_[segment] = add_segment();
    segment = small_parts_[segment];
  }
  int64_t& segment_size = segment_sizes_.at(segment);
  const Split split = fused.front().split;
  Storage whole{segment, segment_size, 0,
                fused.front().inputs() / (split == Split::kColumns ? share_.ranks : 1)};
  for (Parameter& parameter : fused) {
    const int64_t rows = split == Split::kRows ? share_.rows_of(parameter.shape[0]) : parameter.shape[0];
    const int64_t first_row = split == Split::kRows ? rows * share_.rank : 0;
    parameter.storage = {segment, whole.offset + whole.rows * whole.cols, rows, whole.cols};
    parameter.region = {.first = first_row * whole.cols,
                        .count = std::clamp<int64_t>(parameter.shape[0] - first_row, 0, rows) * whole.cols,
                        .column = split == Split::kColumns ? whole.cols * share_.rank : 0,
                        .columns = whole.cols};
    whole.rows += rows;
    parameters_.push_back(std::move(parameter));
  }
  whole.rows = round_up(whole.rows, row_multiple);
  // Offsets are the same in every flat buffer, so they are aligned for the narrowest type.
  segment_size += round_up(whole.rows * whole.cols, Arena::kAlignment / size_of(DType::kBF16));
  return whole;
}

std::optional<size_t> ParameterTable::small_part_of(size_t segment) const {
  return small_parts_.contains(segment) ? std::optional(small_parts_.at(segment)) : std::nullopt;
}

bool ParameterTable::is_small(size_t segment) const {
  return std::ranges::any_of(small_parts_, [&](const auto& entry) { return entry.second == segment; });
}

int64_t ParameterTable::parameter_count() const {
  int64_t count = 0;
  for (const Parameter& parameter : parameters_) count += parameter.size();
  return count;
}

Tensor SegmentViews::operator[](const Storage& storage) const {
  if (storage.rows == 0) return {};
  const Tensor& segment = segments.at(storage.segment);
  return segment.slice(storage.offset, storage.rows * storage.cols).reshape(storage.rows, storage.cols);
}

}  // namespace trainer
