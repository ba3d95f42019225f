#include "cpu/fp8.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "cpu/gemm.h"
#include "cpu/vectors.h"
#include "cpu/window.h"

namespace trainer::cpu {
namespace {

constexpr int64_t kFp8Tile = 256;

uint32_t largest_magnitude(const Team& team, const Tensor& input) {
  std::vector<uint32_t> largest(team.threads());
  team.split(input.rows, input.cols, [&](const Share& share, Arena& /*scratch*/) {
    uint32_t found = 0;
    for (int64_t row = share.begin; row < share.end; ++row) {
      const BFloat16* values = input.as<const BFloat16>() + row * input.cols;
      for (int64_t i = 0; i < input.cols; ++i)
        found = std::max(found, Fp8Codec::magnitude_of(to_float(values[i])));
    }
    largest[share.index] = found;
  });
  return std::ranges::max(largest);
}

// One thread's view of a factor, a tile at a time, without its scale.
class DecodedTiles {
 public:
  DecodedTiles(const Fp8Matrix& matrix, Arena& scratch)
      : codes_(matrix.codes), buffer_(scratch.take(DType::kF32, kFp8Tile, kFp8Tile).as<float>()) {
    for (size_t code = 0; code < values_.size(); ++code)
      values_.at(code) = Fp8Codec(matrix.format).decode(static_cast<uint8_t>(code));
  }

  Matrix read(const Block& block) const {
    const Matrix tile{buffer_, block.rows, block.cols, block.cols};
    for (int64_t row = 0; row < block.rows; ++row) {
      const uint8_t* codes = codes_.as<const uint8_t>() + (block.row + row) * codes_.cols + block.col;
      std::transform(codes, codes + block.cols, tile.row(row), [&](uint8_t code) { return values_[code]; });
    }
    return tile;
  }

 private:
  Tensor codes_;
  float* buffer_;
  std::array<float, 256> values_{};
};

}  // namespace

// Threads share out strips of kFp8Multiple rows, which become runs of the transposed rows.
void EmulatedFp8::cast(const Tensor& input, const Fp8Codes& rounded) {
  const Fp8Codec codec(rounded.format);
  const float scale = *rounded.scale.as<float>() = codec.scale_for(largest_magnitude(team_, input));
  const int64_t width = input.cols;
  team_.split(
      ceil_div(input.rows, kFp8Multiple), kFp8Multiple * width, [&](const Share& share, Arena& /*scratch*/) {
        std::vector<uint8_t> strip(kFp8Multiple * width);
        for (int64_t first = share.begin * kFp8Multiple; first < share.end * kFp8Multiple;
             first += kFp8Multiple) {
          const int64_t count = std::min(kFp8Multiple, input.rows - first) * width;
          const BFloat16* values = input.as<const BFloat16>() + first * width;
          std::transform(values, values + count, strip.data(), [codec, factor = 1 / scale](BFloat16 value) {
            return codec.encode(to_float(value) * factor);
          });
          std::fill(strip.begin() + count, strip.end(), 0);
          if (!rounded.codes.empty())
            std::copy_n(strip.data(), count, rounded.codes.as<uint8_t>() + first * width);
          auto* transposed = rounded.transposed.as<uint8_t>();
          for (int64_t column = 0; transposed != nullptr && column < width; ++column) {
            for (int64_t row = 0; row < kFp8Multiple; ++row)
              transposed[column * rounded.transposed.cols + first + row] = strip[row * width + column];
          }
        }
      });
  // Values that a GPU would not write become NaNs, so that any run on a CPU finds a reader of them.
  if (rounded.replaces_values) std::memset(input.data, 0xff, input.bytes());
}

void EmulatedFp8::matmul(const Fp8Matmul& args) {
  const Tensor& output = args.output;
  const int64_t depth = args.left.codes.cols;
  const int64_t across = ceil_div(output.cols, kFp8Tile);
  const float scale = *args.left.scale.as<const float>() * *args.right.scale.as<const float>();
  team_.split(
      ceil_div(output.rows, kFp8Tile) * across, kFp8Tile * kFp8Tile, [&](const Share& share, Arena& scratch) {
        const DecodedTiles left(args.left, scratch);
        const DecodedTiles right(args.right, scratch);
        Window outputs(output, scratch, kFp8Tile * kFp8Tile);
        Window biases(as_row(args.bias), scratch, kFp8Tile);
        Window addends(args.addend, scratch, kFp8Tile);
        for (int64_t index = share.begin; index < share.end; ++index) {
          const int64_t row = index / across * kFp8Tile;
          const int64_t col = index % across * kFp8Tile;
          const Matrix sums = outputs.open(
              {row, col, std::min(kFp8Tile, output.rows - row), std::min(kFp8Tile, output.cols - col)});
          const float* bias = biases.read({0, col, 1, sums.cols}).data;
          for (int64_t i = 0; i < sums.rows; ++i)
            add(bias, addends.read({row + i, col, 1, sums.cols}).data, sums.row(i), sums.cols);
          for (int64_t first = 0; first < depth; first += kFp8Tile) {
            const int64_t terms = std::min(kFp8Tile, depth - first);
            multiply({left.read({row, first, sums.rows, terms})},
                     transpose(right.read({col, first, sums.cols, terms})), sums, Write::kAdd, scale);
          }
          outputs.commit();
        }
      });
}

}  // namespace trainer::cpu
