#include "cpu/blocked_gemm.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "cpu/small_gemm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/blocked_gemm.cc"
#include <hwy/foreach_target.h>

#include "cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace trainer::cpu::HWY_NAMESPACE {
namespace {

// A tile of sums stays in registers, of which AVX2 has 16.
constexpr int kTileRows = 6;
constexpr int kTileVectors = 2;
constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(FloatTag()));
constexpr int64_t kTileCols = kTileVectors * kLanes;

// A packed block takes 256 KiB, which is half of an EPYC core's second-level cache.
constexpr int64_t kBlockFloats = int64_t{64} * 1024;
constexpr int64_t kMostTerms = 512;
// A transposed left factor is packed too, so many rows and terms at a time.
constexpr int64_t kPackedRows = int64_t{32} * kTileRows;
constexpr int64_t kMostTransposedTerms = 256;

// Pieces that lie one cache line more than a power of two apart do not compete for a cache's sets.
int64_t piece_floats(int64_t terms, int64_t width) { return terms * width + kFloatsPerLine; }

Matrix part_of(const Matrix& matrix, const Block& block) {
  if (matrix.data == nullptr) return {};
  return {matrix.row(block.row) + block.col, block.rows, block.cols, matrix.stride};
}

// Cuts the matrix into pieces of `kWidth` columns, and lays each one's rows end to end.
template <int64_t kWidth>
void pack_columns(const Matrix& matrix, float* packed) {
  constexpr int64_t kRowsAhead = 4;
  const int64_t whole = matrix.cols / kWidth * kWidth;
  const int64_t piece = piece_floats(matrix.rows, kWidth);
  for (int64_t row = 0; row < matrix.rows; ++row) {
    const float* from = matrix.row(row);
    float* to = packed + row * kWidth;
    const float* ahead = matrix.row(std::min(row + kRowsAhead, matrix.rows - 1));
    for (int64_t col = 0; col < matrix.cols; col += kFloatsPerLine) hwy::Prefetch(ahead + col);
    for (int64_t col = 0; col < whole; col += kWidth, to += piece)
      std::memcpy(to, from + col, kWidth * sizeof(float));
    if (whole < matrix.cols) std::fill(std::copy(from + whole, from + matrix.cols, to), to + kWidth, 0.0F);
  }
}

// Does what `pack_columns` does for the matrix's transpose.
void pack_rows(const Matrix& matrix, float* packed) {
  const int64_t piece = piece_floats(matrix.cols, kTileCols);
  for (int64_t first = 0; first < matrix.rows; first += kTileCols, packed += piece) {
    const int64_t rows = std::min(kTileCols, matrix.rows - first);
    if (rows < kTileCols) std::fill_n(packed, piece, 0.0F);
    transpose_into(part_of(matrix, {first, 0, rows, matrix.cols}), {packed, matrix.cols, rows, kTileCols});
  }
}

// What is added to the sums of some rows, and where they go.
struct Results {
  Results part(const Block& block) const {
    return {part_of(output, block), part_of(addend, block), bias == nullptr ? bias : bias + block.col, scale,
            addend_scale};
  }

  Matrix output;
  Matrix addend;
  const float* bias = nullptr;
  float scale = 1;
  float addend_scale = 1;
};

template <typename At>
HWY_INLINE void write_sums(Floats sums, const Results& results, int64_t row, const At at) {
  Floats offset = results.bias != nullptr ? at.load(results.bias) : broadcast(0);
  if (results.addend.data != nullptr)
    offset = hn::MulAdd(at.load(results.addend.row(row)), broadcast(results.addend_scale), offset);
  at.store(hn::MulAdd(sums, broadcast(results.scale), offset), results.output.row(row));
}

using TileRows = std::array<const float*, kTileRows>;

// Writes the whole tile at `col`. A row's terms lie `kStep` floats apart. This function stands alone so that
// nothing else competes for the registers.
template <int64_t kStep>
HWY_NOINLINE void multiply_tile(const TileRows& rows, const float* piece, int64_t terms,
                                const Results& results, int64_t col) {
  Floats sums[kTileRows * kTileVectors];
  HWY_UNROLL(12)
  for (Floats& sum : sums) sum = broadcast(0);
  HWY_UNROLL(2)
  for (int64_t term = 0; term < terms; ++term) {
    HWY_UNROLL(12)
    for (int i = 0; i < kTileRows * kTileVectors; ++i) {
      const float* row = kStep == 1 ? rows[i / kTileVectors] : rows[0] + i / kTileVectors;
      sums[i] =
          hn::MulAdd(broadcast(row[term * kStep]),
                     hn::LoadU(FloatTag(), piece + term * kTileCols + i % kTileVectors * kLanes), sums[i]);
    }
  }
  // Stores cannot change this copy, so it stays in registers.
  const Results own = results;
  HWY_UNROLL(12)
  for (int i = 0; i < kTileRows * kTileVectors; ++i)
    write_sums(sums[i], own, i / kTileVectors,
               Place<FloatTag, true>{col + i % kTileVectors * kLanes, kLanes});
}

// Writes the part of a tile that lies inside the output.
template <int64_t kStep>
void multiply_edge(const TileRows& rows, const float* piece, int64_t terms, const Results& results,
                   int64_t col) {
  std::array<float, kTileRows * kTileCols> sums{};
  multiply_tile<kStep>(rows, piece, terms, {.output = {sums.data(), kTileRows, kTileCols, kTileCols}}, 0);
  const Results part =
      results.part({0, col, results.output.rows, std::min(kTileCols, results.output.cols - col)});
  for (int64_t row = 0; row < part.output.rows; ++row) {
    for_each_vector(part.output.cols, [&](auto at) HWY_ATTR {
      write_sums(at.load(sums.data() + row * kTileCols), part, row, at);
    });
  }
}

// Multiplies up to `kTileRows` rows by a packed block, and fetches the `next` rows meanwhile.
template <int64_t kStep>
void multiply_rows(const Matrix left, const float* block, const Results results, const Matrix next) {
  // Rows past the end repeat the last. A packed piece has padding for them.
  TileRows rows{};
  for (int row = 0; row < kTileRows; ++row) rows[row] = left.row(std::min<int64_t>(row, left.rows - 1));
  const int64_t fetched =
      round_up(ceil_div(next.cols, ceil_div(results.output.cols, kTileCols)), kFloatsPerLine);
  for (int64_t col = 0, fetch = 0; col < results.output.cols; col += kTileCols, fetch += fetched) {
    for (int64_t row = 0; row < next.rows; ++row) {
      for (int64_t i = fetch; i < std::min(fetch + fetched, next.cols); i += kFloatsPerLine)
        hwy::Prefetch(next.row(row) + i);
    }
    for (int64_t row = 0; row < left.rows; ++row) {
      for (int64_t i = col; i < col + kTileCols; i += kFloatsPerLine) {
        hwy::Prefetch(results.output.row(row) + i);
        if (results.addend.data != nullptr) hwy::Prefetch(results.addend.row(row) + i);
      }
    }
    if (left.rows == kTileRows && col + kTileCols <= results.output.cols) {
      multiply_tile<kStep>(rows, block, left.cols, results, col);
    } else {
      multiply_edge<kStep>(rows, block, left.cols, results, col);
    }
    block += piece_floats(left.cols, kTileCols);
  }
}

// `left` holds the block's terms, as it is stored.
void multiply_by_block(const Factor& left, const float* block, const Results& results, float* packed) {
  const int64_t rows = results.output.rows;
  const int64_t terms = left.transposed ? left.matrix.rows : left.matrix.cols;
  const auto rows_from = [&](int64_t first) {
    return part_of(left.matrix,
                   {std::min(first, rows), 0, std::clamp<int64_t>(rows - first, 0, kTileRows), terms});
  };
  for (int64_t first = 0; first < rows; first += kTileRows) {
    const Results own =
        results.part({first, 0, std::min<int64_t>(kTileRows, rows - first), results.output.cols});
    if (!left.transposed) {
      multiply_rows<1>(rows_from(first), block, own, rows_from(first + kTileRows));
      continue;
    }
    if (first % kPackedRows == 0)
      pack_columns<kTileRows>(part_of(left.matrix, {0, first, terms, std::min(kPackedRows, rows - first)}),
                              packed);
    float* piece = packed + first % kPackedRows / kTileRows * piece_floats(terms, kTileRows);
    multiply_rows<kTileRows>({piece, own.output.rows, terms, 1}, block, own, {});
  }
}

// Returns the size of the fewest equal parts of at most `most`, as a multiple of `unit`.
int64_t even_part(int64_t size, int64_t most, int64_t unit) {
  return round_up(ceil_div(size, ceil_div(size, most / unit * unit)), unit);
}

void multiply_blocks(const BlockedGemm& gemm, Arena& scratch) {
  const Factor& left = gemm.left;
  const Factor& right = gemm.right;
  const int64_t depth = left.transposed ? left.matrix.rows : left.matrix.cols;
  const int64_t most_terms = even_part(depth, left.transposed ? kMostTransposedTerms : kMostTerms, 1);
  const int64_t most_cols = even_part(gemm.output.cols, kBlockFloats / most_terms, kTileCols);
  auto* block =
      scratch.take(DType::kF32, most_cols / kTileCols, piece_floats(most_terms, kTileCols)).as<float>();
  const int64_t left_pieces = left.transposed ? kPackedRows / kTileRows : 0;
  auto* packed = scratch.take(DType::kF32, left_pieces, piece_floats(most_terms, kTileRows)).as<float>();
  for (int64_t first = 0; first < depth; first += most_terms) {
    const int64_t terms = std::min(most_terms, depth - first);
    const Results results = first == 0
                                ? Results{gemm.output, gemm.addend, gemm.bias, gemm.scale, gemm.addend_scale}
                                : Results{gemm.output, gemm.output, nullptr, gemm.scale, 1};
    const Block used{0, first, gemm.output.rows, terms};
    for (int64_t col = 0; col < gemm.output.cols; col += most_cols) {
      const Block own{first, col, terms, std::min(most_cols, gemm.output.cols - col)};
      if (right.transposed) {
        pack_rows(part_of(right.matrix, own.transposed()), block);
      } else {
        pack_columns<kTileCols>(part_of(right.matrix, own), block);
      }
      multiply_by_block({part_of(left.matrix, left.transposed ? used.transposed() : used), left.transposed},
                        block, results.part({0, col, gemm.output.rows, own.cols}), packed);
    }
  }
}

}  // namespace
}  // namespace trainer::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainer::cpu {

HWY_EXPORT(multiply_blocks);

void multiply_blocked(const BlockedGemm& gemm, Arena scratch) {
  HWY_DYNAMIC_DISPATCH(multiply_blocks)(gemm, scratch);
}

}  // namespace trainer::cpu
#endif
