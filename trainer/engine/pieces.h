// Which parts of which logical tensors a rank updates, and which of those it alone counts in sums.
#pragma once

#include <vector>

#include "trainer/engine/flat_layout.h"

namespace trainer {

// Whether the other ranks along the data, tensor or tied axis update the same elements of it, to the same
// bits.
bool is_copied_along(Axis axis, const Parameter& parameter, const Stage& stage, const EngineOptions& options);

std::vector<LogicalTensor> logical_tensors(const ParameterTable& table, const Stage& stage,
                                           const EngineOptions& options);

std::vector<Piece> pieces_of(const ParameterTable& table, const Stage& stage, const FlatLayout& weights,
                             const FlatLayout& gradients, const EngineOptions& options);

}  // namespace trainer
