#include "trainer/engine/quantize.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/nf4.h"

namespace trainer {
namespace {

constexpr auto kMidpoints = [] {
  std::array<float, kNf4Codes - 1> midpoints{};
  for (uint32_t code = 0; code < midpoints.size(); ++code)
    midpoints.at(code) = (nf4_value(code) + nf4_value(code + 1)) / 2;
  return midpoints;
}();

// The whole blocks of a tensor that hold a run of its elements.
class Nf4Blocks {
 public:
  Nf4Blocks(const TensorSource& source, const Parameter& parameter, int64_t first, int64_t count)
      : start_(first / kNf4Block * kNf4Block) {
    const int64_t size = round_up(first + count, kNf4Block) - start_;
    std::vector<float> values(size);
    source(parameter, start_, std::span(values).first(std::min(size, parameter.size() - start_)));
    codes_.resize(size);
    for (int64_t block = 0; block < size; block += kNf4Block) quantize(&values[block], &codes_[block]);
  }

  // Both take an element's number in the whole tensor.
  uint8_t code(int64_t element) const { return codes_[element - start_]; }
  float scale(int64_t element) const { return scales_[(element - start_) / kNf4Block]; }

 private:
  // The loops have fixed lengths and no branches, so that the compiler vectorises them.
  void quantize(const float* values, uint8_t* codes) {
    float largest = 0;
    for (int i = 0; i < kNf4Block; ++i) largest = std::max(largest, std::abs(values[i]));
    scales_.push_back(largest);
    const float factor = largest > 0 ? 1 / largest : 0;
    std::array<float, kNf4Block> scaled{};
    std::array<int32_t, kNf4Block> counts{};
    for (int i = 0; i < kNf4Block; ++i) scaled[i] = values[i] * factor;
    for (const float midpoint : kMidpoints) {
      for (int i = 0; i < kNf4Block; ++i) counts[i] += scaled[i] > midpoint ? 1 : 0;
    }
    std::ranges::copy(counts, codes);
  }

  int64_t start_;
  std::vector<uint8_t> codes_;
  std::vector<float> scales_;
};

}  // namespace

std::vector<uint8_t> quantize_matrix(const ParameterTable& table, const QuantizedMatrix& matrix,
                                     const TensorSource& source) {
  const Storage& storage = matrix.storage;
  std::vector<uint8_t> bytes(layout_bytes<Nf4Layout>(storage));
  const auto layout = lay_out<Nf4Layout>(host_tensor(bytes.data(), std::ssize(bytes)), storage);
  auto* codes = layout.codes.as<uint8_t>();
  auto* scales = layout.scales.as<float>();
  int64_t next = 0;
  for (size_t index = matrix.first_parameter; index < matrix.end_parameter; ++index) {
    const Parameter& parameter = table.parameters()[index];
    const Region& region = parameter.region;
    const int64_t inputs = parameter.inputs();
    const int64_t end_row = (region.first + region.count) / region.columns;
    const int64_t rows_at_once = ceil_div(kMebibyte, inputs);
    for (int64_t first_row = region.first / region.columns; first_row < end_row; first_row += rows_at_once) {
      const int64_t rows = std::min(rows_at_once, end_row - first_row);
      const Nf4Blocks blocks(source, parameter, first_row * inputs, rows * inputs);
      for (int64_t row = first_row; row < first_row + rows; ++row) {
        const int64_t first = row * inputs + region.column;
        for (int64_t i = 0; i < region.columns; i += storage.nf4_group) *scales++ = blocks.scale(first + i);
        for (int64_t i = 0; i < region.columns; ++i, ++next)
          codes[next / 2] |= static_cast<uint8_t>(blocks.code(first + i) << (next % 2 == 0 ? 4 : 0));
      }
    }
  }
  return bytes;
}

void read_as_nf4(const TensorSource& source, const Parameter& parameter, int64_t first,
                 std::span<float> values) {
  const Nf4Blocks blocks(source, parameter, first, std::ssize(values));
  for (int64_t i = 0; i < std::ssize(values); ++i)
    values[i] = nf4_value(blocks.code(first + i)) * blocks.scale(first + i);
}

}  // namespace trainer
