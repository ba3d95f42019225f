// Quantizes a frozen matrix to NF4 on the host, as it is loaded.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "trainer/nn/parameter_table.h"

namespace trainer {

// Fills `values` with the parameter's elements from `first` on.
using TensorSource = std::function<void(const Parameter& parameter, int64_t first, std::span<float> values)>;

// Returns the bytes of this tensor-parallel rank's share of the matrix, as `Nf4Layout` lays them out.
std::vector<uint8_t> quantize_matrix(const ParameterTable& table, const QuantizedMatrix& matrix,
                                     const TensorSource& source);

// Gives `values` what a model reads of the parameter's elements from `first` on, once they have been
// quantized.
void read_as_nf4(const TensorSource& source, const Parameter& parameter, int64_t first,
                 std::span<float> values);

}  // namespace trainer
