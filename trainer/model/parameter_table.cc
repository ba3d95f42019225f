#include "trainer/model/parameter_table.h"

#include <utility>

#include "core/arena.h"

namespace trainer {

size_t ParameterTable::add_segment() {
  segment_sizes_.push_back(0);
  return segment_sizes_.size() - 1;
}

Storage ParameterTable::add(size_t segment, std::vector<Parameter> fused, int64_t row_multiple) {
  int64_t& segment_size = segment_sizes_.at(segment);

  Storage whole{segment, segment_size, 0, fused.front().inputs()};
  for (Parameter& parameter : fused) {
    parameter.storage = {segment, whole.offset + whole.rows * whole.cols, parameter.shape[0], whole.cols};
    whole.rows += parameter.storage.rows;
    parameters_.push_back(std::move(parameter));
  }
  whole.rows = round_up(whole.rows, row_multiple);
  // Offsets are the same in every flat buffer, so they are aligned for the narrowest type.
  segment_size += round_up(whole.rows * whole.cols, Arena::kAlignment / size_of(DType::kBF16));
  return whole;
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
