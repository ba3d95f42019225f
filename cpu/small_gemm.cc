#include "cpu/small_gemm.h"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/small_gemm.cc"
#include <hwy/foreach_target.h>

#include "cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace trainer::cpu::HWY_NAMESPACE {
namespace {

// A block of sums stays in registers, of which AVX-512 has 32 and the others 16.
constexpr int kRows = 4;
constexpr int kMostVectors = HWY_TARGET <= HWY_AVX3 ? 4 : 3;

struct Operands {
  const Factor& left;
  const Matrix& right;
  const Matrix& output;
  Write write;
  float scale;
};

// The strip of the output that is `kVectors` wide from `at`.
template <int kVectors, typename At>
HWY_INLINE void multiply_strip(const Operands& operands, const At at) {
  const Matrix left = operands.left.matrix;
  const Matrix right = operands.right;
  const Matrix output = operands.output;
  const int64_t row_step = operands.left.transposed ? 1 : left.stride;
  const int64_t term_step = operands.left.transposed ? left.stride : 1;
  const size_t lanes = hn::Lanes(FloatTag());
  for (int64_t first = 0; first < output.rows; first += kRows) {
    // Rows past the end repeat the last, and are not stored.
    const int64_t rows = std::min<int64_t>(kRows, output.rows - first);
    std::array<const float*, kRows> factors{};
    Floats sums[kRows][kVectors];
    for (int row = 0; row < kRows; ++row) {
      factors[row] = left.data + (first + std::min<int64_t>(row, rows - 1)) * row_step;
      for (Floats& sum : sums[row]) sum = broadcast(0);
    }
    for (int64_t term = 0; term < right.rows; ++term) {
      Floats values[kVectors];
      for (int i = 0; i < kVectors; ++i) values[i] = at.load(right.row(term) + i * lanes);
      for (int row = 0; row < kRows; ++row) {
        const Floats factor = broadcast(factors[row][term * term_step]);
        for (int i = 0; i < kVectors; ++i) sums[row][i] = hn::MulAdd(factor, values[i], sums[row][i]);
      }
    }
    const Floats scale = broadcast(operands.scale);
    const bool adds = operands.write == Write::kAdd;
    HWY_UNROLL(4)
    for (int row = 0; row < kRows; ++row) {
      if (row >= rows) break;
      HWY_UNROLL(4)
      for (int i = 0; i < kVectors; ++i) {
        float* place = output.row(first + row) + i * lanes;
        at.store(hn::MulAdd(sums[row][i], scale, adds ? at.load(place) : broadcast(0)), place);
      }
    }
  }
}

void multiply_strips(const Factor& left, const Matrix& right, const Matrix& output, Write write,
                     float scale) {
  using Whole = Place<FloatTag, true>;
  const Operands operands{left, right, output, write, scale};
  const size_t lanes = hn::Lanes(FloatTag());
  const auto step = static_cast<int64_t>(lanes);
  int64_t col = 0;
  // A strip of one vector has too few sums to keep a core busy, so the wide strips leave none over.
  for (; col + kMostVectors * step <= output.cols && (output.cols - col) / step != kMostVectors + 1;
       col += kMostVectors * step) {
    multiply_strip<kMostVectors>(operands, Whole{col, lanes});
  }
  for (; col + 2 * step <= output.cols; col += 2 * step) multiply_strip<2>(operands, Whole{col, lanes});
  for (; col < output.cols; col += step) {
    multiply_strip<1>(operands,
                      Place<FloatTag, false>{col, static_cast<size_t>(std::min(step, output.cols - col))});
  }
}

// Vectors shuffle fastest within their groups of four lanes. So this takes two 4 x 4 squares at a time where
// it can, one above the other.
void transpose_squares(const Matrix& input, const Matrix& output) {
  // Stores of floats cannot change these copies, so they stay in registers.
  const Matrix matrix = input;
  const Matrix copy = output;
  constexpr int64_t kSide = 4;
  using Tag = hn::CappedTag<float, 2 * kSide>;
  constexpr auto kHeight = static_cast<int64_t>(hn::MaxLanes(Tag()));
  const int64_t whole_rows = matrix.rows / kHeight * kHeight;
  const int64_t whole_cols = matrix.cols / kSide * kSide;
  for (int64_t row = 0; row < whole_rows; row += kHeight) {
    for (int64_t col = 0; col < whole_cols; col += kSide) {
      const auto load = [&](int64_t i) HWY_ATTR {
        const hn::FixedTag<float, kSide> side;
        const auto upper = hn::LoadU(side, matrix.row(row + i) + col);
#if HWY_MAX_BYTES > 16
        return hn::Combine(Tag(), hn::LoadU(side, matrix.row(row + kSide + i) + col), upper);
#else
        return upper;
#endif
      };
      const auto early_even = hn::InterleaveLower(Tag(), load(0), load(2));
      const auto early_odd = hn::InterleaveLower(Tag(), load(1), load(3));
      const auto late_even = hn::InterleaveUpper(Tag(), load(0), load(2));
      const auto late_odd = hn::InterleaveUpper(Tag(), load(1), load(3));
      hn::StoreU(hn::InterleaveLower(Tag(), early_even, early_odd), Tag(), copy.row(col) + row);
      hn::StoreU(hn::InterleaveUpper(Tag(), early_even, early_odd), Tag(), copy.row(col + 1) + row);
      hn::StoreU(hn::InterleaveLower(Tag(), late_even, late_odd), Tag(), copy.row(col + 2) + row);
      hn::StoreU(hn::InterleaveUpper(Tag(), late_even, late_odd), Tag(), copy.row(col + 3) + row);
    }
  }
  for (int64_t row = 0; row < matrix.rows; ++row) {
    for (int64_t col = row < whole_rows ? whole_cols : 0; col < matrix.cols; ++col)
      copy.row(col)[row] = matrix.row(row)[col];
  }
}

}  // namespace
}  // namespace trainer::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainer::cpu {
namespace {

// The stride is an odd number of cache lines, so that a column is spread over all of a cache's sets.
int64_t padded_stride(int64_t cols) { return (ceil_div(cols, kFloatsPerLine) | 1) * kFloatsPerLine; }

}  // namespace

HWY_EXPORT(multiply_strips);
HWY_EXPORT(transpose_squares);

void multiply_small(const Factor& left, const Matrix& right, const Matrix& output, Write write, float scale) {
  HWY_DYNAMIC_DISPATCH(multiply_strips)(left, right, output, write, scale);
}

int64_t transposed_size(int64_t rows, int64_t cols) { return cols * padded_stride(rows); }

Matrix transposed_copy(const Matrix& matrix, float* buffer) {
  const Matrix copy{buffer, matrix.cols, matrix.rows, padded_stride(matrix.rows)};
  transpose_into(matrix, copy);
  return copy;
}

void transpose_into(const Matrix& matrix, const Matrix& copy) {
  HWY_DYNAMIC_DISPATCH(transpose_squares)(matrix, copy);
}

}  // namespace trainer::cpu
#endif
