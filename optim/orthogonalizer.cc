#include "optim/orthogonalizer.h"

#include <algorithm>
#include <span>

#include "core/kernels.h"
#include "core/update/kernels.h"

namespace trainer {

Orthogonalizer::Orthogonalizer(Arena& arena, const UpdatePlan& plan, DType precision) : plan_(plan) {
  int64_t size = 0;
  int64_t side = 0;
  for (size_t index = 0; index < plan.tensors().size(); ++index) {
    const LogicalTensor& tensor = plan.tensors()[index];
    if (!tensor.on_stage || !plan.family_of(index).method.orthogonalization) continue;
    elements_ += tensor.rows() * tensor.columns();
    size = std::max(size, tensor.rows() * tensor.columns());
    side = std::max(side, std::min(tensor.rows(), tensor.columns()));
  }
  for (Tensor& matrix : matrices_) matrix = arena.take(precision, size);
  for (Tensor& square : squares_) square = arena.take(precision, side * side);
}

void Orthogonalizer::run(const UpdateContext& context, const Family& family, const Tensor& gradients) const {
  for (size_t index = 0; index < plan_.tensors().size(); ++index) {
    const LogicalTensor& tensor = plan_.tensors()[index];
    if (!tensor.on_stage || &plan_.family_of(index) != &family) continue;
    const bool tall = tensor.rows() > tensor.columns();
    const Tensor whole = matrices_[tall ? 1 : 0].reshape(tensor.rows(), tensor.columns());
    const Tensor wide = tall ? matrices_[0].reshape(tensor.columns(), tensor.rows()) : whole;
    const auto copy_pieces = [&](bool into_whole) {
      for (const Piece& piece : plan_.pieces()) {
        if (piece.tensor != index) continue;
        context.kernels.copy_region(
            {gradients.slice(piece.gradient, piece.region.count), piece.region, whole, into_whole});
      }
    };

    context.stream.zero(whole);
    copy_pieces(/*into_whole=*/true);
    context.sum_over_pieces(whole);
    if (tall) context.kernels.transpose(whole, wide);
    iterate(context, *family.method.orthogonalization, wide);
    if (tall) context.kernels.transpose(wide, whole);
    copy_pieces(/*into_whole=*/false);
  }
}

// X = a X + (b A + c A A) X, where A = X X^T.
void Orthogonalizer::iterate(const UpdateContext& context, const NewtonSchulz& settings,
                             const Tensor& matrix) const {
  const auto [a, b, c] = settings.coefficients;
  const auto square = [&](size_t index) { return squares_[index].reshape(matrix.rows, matrix.rows); };
  const Tensor gram = square(0);
  const Tensor transposed = matrices_[1].reshape(matrix.cols, matrix.rows);
  const Tensor scaled = matrices_[2].reshape(matrix.rows, matrix.cols);
  for (int step = 0; step < settings.steps; ++step) {
    context.products.linear_forward({.input = matrix, .weight = matrix, .output = gram});
    context.kernels.convert({gram, square(1), b});
    context.kernels.convert({gram, square(2), c});
    context.products.linear_forward(
        {.input = square(2), .weight = gram, .residual = square(1), .output = square(3)});
    context.kernels.transpose(matrix, transposed);
    context.kernels.convert({matrix, scaled, a});
    context.products.linear_forward(
        {.input = square(3), .weight = transposed, .residual = scaled, .output = matrix});
  }
}

}  // namespace trainer
