#include <algorithm>

#include "cpu/blocked_gemm.h"
#include "cpu/matmul.h"
#include "cpu/operations.h"
#include "cpu/vectors.h"
#include "cpu/window.h"

namespace trainer::cpu {
namespace {

// The side of a widened tile: large enough that widening costs a few percent of multiplying.
constexpr int64_t kTile = 256;
constexpr int64_t kTileSize = kTile * kTile;

// One thread's windows on a matmul.
class Tiles {
 public:
  Tiles(const Gemm& gemm, Arena& scratch)
      : gemm_(gemm),
        left_(gemm.left, scratch, kTileSize),
        right_(gemm.right, scratch, kTileSize),
        output_(gemm.output, scratch, kTileSize),
        bias_(as_row(gemm.bias), scratch, kTile),
        residual_(gemm.residual, scratch, kTile) {}

  // Starts a block of the output as bias + residual, for the matmul to be added to.
  void write_offsets(const Block& block) {
    const Matrix output = output_.open(block);
    const float* bias = bias_.read({0, block.col, 1, block.cols}).data;
    for (int64_t row = 0; row < block.rows; ++row) {
      add(bias, residual_.read({block.row + row, block.col, 1, block.cols}).data, output.row(row),
          block.cols);
      if (gemm_.residual_scale != 1) scale(output.row(row), gemm_.residual_scale, block.cols);
    }
  }

  // Finishes a block of the output, taking `step` terms of each sum at a time and rounding once.
  void multiply_block(const Block& block, int64_t step) {
    const Matrix output = output_.open(block);
    if (gemm_.write == Write::kAdd) output_.read(block);
    Write write = gemm_.has_offsets() ? Write::kAdd : gemm_.write;
    for (int64_t first = 0; first < gemm_.depth(); first += step) {
      const int64_t depth = std::min(step, gemm_.depth() - first);
      multiply(factor(left_, {block.row, first, block.rows, depth}, gemm_.left_transposed),
               factor(right_, {first, block.col, depth, block.cols}, gemm_.right_transposed), output, write,
               gemm_.scale);
      write = Write::kAdd;
    }
    output_.commit();
  }

 private:
  static Factor factor(Window& window, const Block& block, bool transposed) {
    return {window.read(transposed ? block.transposed() : block), transposed};
  }

  const Gemm& gemm_;
  Window left_;
  Window right_;
  Window output_;
  Window bias_;
  Window residual_;
};

// fp32 needs no scratch memory, so the whole output is one block and oneDNN divides it among the threads.
void compute_whole(const Team& team, const Gemm& gemm) {
  const Submatrix& output = gemm.output;
  if (gemm.has_offsets()) {
    team.split(output.rows(), output.cols, [&](const Share& share, Arena& scratch) {
      Tiles(gemm, scratch).write_offsets({share.begin, 0, share.size(), output.cols});
    });
  }
  const ThreadCountScope scope(team.threads());
  Arena no_scratch;
  Tiles(gemm, no_scratch).multiply_block({0, 0, output.rows(), output.cols}, gemm.depth());
}

void compute_in_tiles(const Team& team, const Gemm& gemm) {
  const Submatrix& output = gemm.output;
  const int64_t across = ceil_div(output.cols, kTile);
  team.split(ceil_div(output.rows(), kTile) * across, kTileSize, [&](const Share& share, Arena& scratch) {
    Tiles tiles(gemm, scratch);
    for (int64_t index = share.begin; index < share.end; ++index) {
      const int64_t row = index / across * kTile;
      const int64_t col = index % across * kTile;
      const Block block{row, col, std::min(kTile, output.rows() - row), std::min(kTile, output.cols - col)};
      if (gemm.has_offsets()) tiles.write_offsets(block);
      tiles.multiply_block(block, kTile);
    }
  });
}

// Returns into how many bands of columns the threads' grid cuts the output, so that each reads least.
int64_t grid_columns(int64_t threads, int64_t rows, int64_t cols) {
  const auto reads = [&](int64_t across) { return rows / (threads / across) + cols / across; };
  int64_t best = 1;
  for (int64_t across = 2; across <= threads; ++across) {
    if (threads % across == 0 && reads(across) < reads(best)) best = across;
  }
  return best;
}

// Each thread takes one block of the output. As a rule those are the rows that its core has just written.
void compute_blocked(const Team& team, const Gemm& gemm) {
  const int64_t rows = gemm.output.rows();
  const int64_t cols = gemm.output.cols;
  const int64_t across = grid_columns(team.threads(), rows, cols);
  const int64_t down = team.threads() / across;
  const auto row_at = [&](int64_t band) { return rows * band / down; };
  const auto col_at = [&](int64_t band) {
    return std::min(round_up(cols * band / across, kFloatsPerLine), cols);
  };
  // The output has enough elements for each thread to get a share of its own.
  team.split(team.threads(), rows * cols, [&](const Share& share, Arena& scratch) {
    ensure(share.size() == 1, "a matmul is too small for its grid");
    const int64_t row = row_at(share.index / across);
    const int64_t col = col_at(share.index % across);
    const Block own{row, col, row_at(share.index / across + 1) - row, col_at(share.index % across + 1) - col};
    if (own.rows == 0 || own.cols == 0) return;
    const auto part = [&](const Submatrix& matrix, const Block& block, bool transposed = false) {
      return Factor{Window(matrix, scratch, 0).open(transposed ? block.transposed() : block), transposed};
    };
    multiply_blocked({.left = part(gemm.left, {row, 0, own.rows, gemm.depth()}, gemm.left_transposed),
                      .right = part(gemm.right, {0, col, gemm.depth(), own.cols}, gemm.right_transposed),
                      .output = part(gemm.output, own).matrix,
                      .scale = gemm.scale,
                      .addend = part(gemm.write == Write::kAdd ? gemm.output : gemm.residual, own).matrix,
                      .addend_scale = gemm.residual_scale,
                      .bias = part(as_row(gemm.bias), {0, col, 1, own.cols}).matrix.data},
                     scratch);
  });
}

void compute(const Team& team, const Gemm& gemm) {
  if (suits_blocked_gemm(gemm)) return compute_blocked(team, gemm);
  if (gemm.output.size() == 0 || try_matmul(team, gemm)) return;
  if (gemm.left.whole.dtype == DType::kF32) {
    compute_whole(team, gemm);
  } else {
    compute_in_tiles(team, gemm);
  }
}

}  // namespace

void multiply_on_one_thread(const Gemm& gemm, Arena scratch) {
  const int64_t rows = gemm.output.rows();
  const int64_t cols = gemm.output.cols;
  Tiles tiles(gemm, scratch);
  if (gemm.left.whole.dtype == DType::kF32) return tiles.multiply_block({0, 0, rows, cols}, gemm.depth());
  for (int64_t row = 0; row < rows; row += kTile) {
    for (int64_t col = 0; col < cols; col += kTile)
      tiles.multiply_block({row, col, std::min(kTile, rows - row), std::min(kTile, cols - col)}, kTile);
  }
}

int64_t linear_scratch_bytes(const KernelLimits& limits) {
  const int64_t tiles =
      limits.precision == DType::kF32 ? 0 : buffer_bytes(3, kTileSize) + buffer_bytes(2, kTile);
  return std::max(tiles, matmul_scratch_bytes(limits.precision));
}

void linear_forward(const Team& team, const LinearForward& args) {
  compute(team, {.left = args.input,
                 .right = args.weight,
                 .right_transposed = true,
                 .bias = args.bias,
                 .residual = args.residual,
                 .output = args.output});
}

void linear_backward(const Team& team, const LinearBackward& args) {
  if (!args.bias_grad.empty()) bias_backward(team, args.output_grad, args.bias_grad);
  compute(team, {.left = args.output_grad,
                 .left_transposed = true,
                 .right = args.input,
                 .output = args.weight_grad,
                 .write = Write::kAdd});
  compute(team, {.left = args.output_grad, .right = args.weight, .output = args.input_grad});
}

void matmul(const Team& team, const Matmul& args) {
  const bool adds = !args.addend.empty() && args.addend_scale != 0;
  compute(team, {.left = args.left,
                 .left_transposed = args.left_transposed,
                 .right = args.right,
                 .right_transposed = args.right_transposed,
                 .residual = adds ? args.addend : Tensor{},
                 .output = args.output,
                 .write = args.accumulates ? Write::kAdd : Write::kReplace,
                 .scale = args.scale,
                 .residual_scale = adds ? args.addend_scale : 1});
}

void bias_backward(const Team& team, const Tensor& output_grad, const Tensor& bias_grad) {
  const ColumnSums bias_sums(team, bias_grad);
  team.split(output_grad.rows, output_grad.cols, [&](const Share& share, Arena& scratch) {
    Window grads(output_grad, scratch, kSegment);
    float* sums = bias_sums.of(share);
    for_each_segment({share.begin, 0, share.size(), output_grad.cols}, [&](const Block& segment) {
      add(sums + segment.col, grads.read(segment).data, sums + segment.col, segment.cols);
    });
  });
  bias_sums.finish();
}

}  // namespace trainer::cpu
