#include "trainer/selftest/reference_kernels.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <span>

#include "trainer/selftest/matrix.h"

namespace trainer::selftest {
namespace {

Matrix dropped(Matrix matrix, const Dropout& dropout) {
  if (!dropout.mask.active()) return matrix;
  const int64_t length = dropout.length > 0 ? dropout.length : matrix.rows / dropout.samples.size();
  const int64_t width = dropout.width > 0 ? dropout.width : matrix.cols;
  const auto* samples = dropout.samples.as<const int64_t>();
  const auto* places = dropout.places.as<const int32_t>();
  for (int64_t i = 0; i < matrix.size(); ++i) {
    const int64_t row = dropout.first_row + i / matrix.cols;
    const int64_t place = places != nullptr ? places[row] : row % length;
    matrix[i] *= dropout.mask.factor(samples[places != nullptr ? row : row / length],
                                     place * width + dropout.first_column + i % matrix.cols);
  }
  return matrix;
}

// A shorter `addend` is repeated, as a bias is over rows; one that is left out adds nothing.
Matrix plus(Matrix matrix, const Tensor& addend) {
  if (addend.empty()) return matrix;
  const Matrix values = load(addend);
  for (int64_t i = 0; i < matrix.size(); ++i) matrix[i] += values[i % values.size()];
  return matrix;
}

Matrix column_sums(const Matrix& matrix) {
  Matrix sums(matrix.cols, 1);
  for (int64_t i = 0; i < matrix.size(); ++i) sums[i % matrix.cols] += matrix[i];
  return sums;
}

Matrix transposed(const Matrix& matrix) {
  Matrix result(matrix.cols, matrix.rows);
  for (int64_t i = 0; i < matrix.rows; ++i) {
    for (int64_t j = 0; j < matrix.cols; ++j) result(j, i) = matrix(i, j);
  }
  return result;
}

Matrix matmul_of(const Matrix& left, const Matrix& right) {
  Matrix result(left.rows, right.cols);
  for (int64_t i = 0; i < left.rows; ++i) {
    for (int64_t k = 0; k < left.cols; ++k) {
      const double factor = left(i, k);
      for (int64_t j = 0; j < right.cols; ++j) result(i, j) += factor * right(k, j);
    }
  }
  return result;
}

// gelu(x) = x / 2 * (1 + tanh(kTanhScale * (x + kTanhCubic * x^3)))
constexpr double kTanhScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kTanhCubic = 0.044715;

double gelu_tanh(double x) { return std::tanh(kTanhScale * (x + kTanhCubic * x * x * x)); }

double normal_cumulative(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }

// For a gated kind, these are the function of the gate and its slope.
double activated(Activation kind, double x) {
  if (kind == Activation::kReluSquared) return std::abs(x) * (x + std::abs(x)) / 2;
  if (kind == Activation::kGeluErf) return x * normal_cumulative(x);
  if (kind == Activation::kSwiGlu) return x * sigmoid(x);
  return kind == Activation::kSigmoidGlu ? sigmoid(x) : x / 2 * (1 + gelu_tanh(x));
}

double slope(Activation kind, double x) {
  if (kind == Activation::kReluSquared) return x + std::abs(x);
  if (kind == Activation::kGeluErf) return normal_cumulative(x) + x * std::exp(-x * x / 2) * kTanhScale / 2;
  if (kind == Activation::kSwiGlu) return sigmoid(x) * (1 + x * sigmoid(-x));
  if (kind == Activation::kSigmoidGlu) return sigmoid(x) * sigmoid(-x);
  const double t = gelu_tanh(x);
  return (1 + t) / 2 + x / 2 * (1 - t * t) * kTanhScale * (1 + 3 * kTanhCubic * x * x);
}

double root_mean_square(const ShardedNorm& args, double squares) {
  return std::sqrt(squares / static_cast<double>(args.width) + args.epsilon);
}

}  // namespace

void ReferenceKernels::embedding_forward(const EmbeddingForward& args) {
  const auto* tokens = args.tokens.as<const int32_t>();
  const Matrix token_table = load(args.token_table);
  const Matrix position_table = load(args.position_table);
  Matrix sum(args.output.rows, args.output.cols);
  for (int64_t row = 0; row < sum.rows; ++row) {
    for (int64_t c = 0; c < sum.cols; ++c) {
      const int64_t at = args.first_row + row;
      const int64_t id = tokens[at] - args.first_token;
      if (id >= 0 && id < token_table.rows) sum(row, c) += token_table(id, c);
      if (!position_table.empty())
        sum(row, c) += position_table(position_of(at, args.tokens.cols, args.document_starts), c);
    }
  }
  store(dropped(sum, args.dropout), args.output);
}

void ReferenceKernels::embedding_backward(const EmbeddingBackward& args) {
  const auto* tokens = args.tokens.as<const int32_t>();
  const Matrix grad = dropped(load(args.output_grad), args.dropout);
  Matrix token_grad = load(args.token_table_grad);
  Matrix position_grad = load(args.position_table_grad);
  for (int64_t row = 0; row < grad.rows; ++row) {
    for (int64_t c = 0; c < grad.cols; ++c) {
      const int64_t at = args.first_row + row;
      const int64_t id = tokens[at] - args.first_token;
      if (id >= 0 && id < token_grad.rows) token_grad(id, c) += grad(row, c);
      if (!position_grad.empty())
        position_grad(position_of(at, args.tokens.cols, args.document_starts), c) += grad(row, c);
    }
  }
  store(token_grad, args.token_table_grad);
  store(position_grad, args.position_table_grad);
}

void ReferenceKernels::norm_forward(const NormForward& args) {
  if (!args.branch.empty()) add_bias_and_residual(args.branch, {}, args.dropout, args.input, args.sum);
  Matrix x = load(args.branch.empty() ? args.input : args.sum);
  const Matrix weight = load(args.weight);
  const auto width = static_cast<double>(x.cols);
  Matrix stats(x.rows, 2);
  for (int64_t row = 0; row < x.rows; ++row) {
    double mean = 0;
    for (int64_t c = 0; c < x.cols && args.kind == NormKind::kLayer; ++c) mean += x(row, c) / width;
    double variance = 0;
    for (int64_t c = 0; c < x.cols; ++c) variance += (x(row, c) - mean) * (x(row, c) - mean) / width;
    stats(row, 0) = mean;
    stats(row, 1) = 1 / std::sqrt(variance + args.epsilon);
    for (int64_t c = 0; c < x.cols; ++c)
      x(row, c) = (x(row, c) - mean) * stats(row, 1) * (weight[c] + args.gain_offset);
  }
  store(plus(x, args.bias), args.output);
  store(stats, args.stats);
}

void ReferenceKernels::norm_backward(const NormBackward& args) {
  const Matrix grad = load(args.output_grad);
  const Matrix x = load(args.input);
  const Matrix stats = load(args.stats);
  Matrix weight = load(args.weight);
  for (double& gain : weight.values) gain += args.gain_offset;
  const auto width = static_cast<double>(x.cols);
  Matrix input_grad(x.rows, x.cols);
  Matrix weight_grad(x.cols, 1);
  for (int64_t row = 0; row < x.rows; ++row) {
    const auto normalised = [&](int64_t c) { return (x(row, c) - stats(row, 0)) * stats(row, 1); };
    double along_ones = 0;
    double along_normalised = 0;
    for (int64_t c = 0; c < x.cols; ++c) {
      if (args.kind == NormKind::kLayer) along_ones += grad(row, c) * weight[c] / width;
      along_normalised += grad(row, c) * weight[c] * normalised(c) / width;
      weight_grad[c] += grad(row, c) * normalised(c);
    }
    for (int64_t c = 0; c < x.cols; ++c) {
      input_grad(row, c) =
          stats(row, 1) * (grad(row, c) * weight[c] - along_ones - normalised(c) * along_normalised);
    }
  }
  store(plus(input_grad, args.residual_grad), args.input_grad);
  add_to(args.weight_grad, weight_grad);
  add_to(args.bias_grad, column_sums(grad));
}

void ReferenceKernels::linear_forward(const LinearForward& args) {
  const Matrix result = matmul_of(load(args.input), transposed(load(args.weight)));
  store(plus(plus(result, args.bias), args.residual), args.output);
  if (!args.gelu.empty()) activation_forward(Activation::kGelu, args.output, args.gelu);
}

void ReferenceKernels::linear_backward(const LinearBackward& args) {
  const Matrix grad = load(args.output_grad);
  if (!args.bias_grad.empty()) add_to(args.bias_grad, column_sums(grad));
  if (!args.weight_grad.empty()) add_to(args.weight_grad, matmul_of(transposed(grad), load(args.input)));
  if (!args.input_grad.empty()) store(matmul_of(grad, load(args.weight)), args.input_grad);
  if (!args.gelu_input.empty())
    activation_backward(Activation::kGelu, args.gelu_input, args.input_grad, args.input_grad, {});
}

void ReferenceKernels::matmul(const Matmul& args) {
  const auto factor = [](const Submatrix& stored, bool turned) {
    return turned ? transposed(load_columns(stored)) : load_columns(stored);
  };
  const Matrix result =
      matmul_of(factor(args.left, args.left_transposed), factor(args.right, args.right_transposed));
  const Matrix addend = load(args.addend);
  Matrix output = load(args.output.whole);
  for (int64_t i = 0; i < result.size(); ++i) {
    double& value = output(i / result.cols, args.output.first_column + i % result.cols);
    value = (args.accumulates ? value : 0) + args.scale * result[i] +
            (addend.empty() ? 0 : args.addend_scale * addend[i]);
  }
  store(output, args.output.whole);
}

// The values are those in appendix E of the QLoRA paper.
void ReferenceKernels::dequantize(const Dequantize& args) {
  constexpr std::array kValues = {-1.0,
                                  -0.6961928009986877,
                                  -0.5250730514526367,
                                  -0.39491748809814453,
                                  -0.28444138169288635,
                                  -0.18477343022823334,
                                  -0.09105003625154495,
                                  0.0,
                                  0.07958029955625534,
                                  0.16093020141124725,
                                  0.24611230194568634,
                                  0.33791524171829224,
                                  0.44070982933044434,
                                  0.5626170039176941,
                                  0.7229568362236023,
                                  1.0};
  const Matrix scales = load(args.scales);
  Matrix output(args.output.rows, args.output.cols);
  for (int64_t i = 0; i < output.size(); ++i) {
    const int byte = args.codes.as<const uint8_t>()[i / 2];
    output[i] = kValues.at(i % 2 == 0 ? byte / 16 : byte % 16) * scales[i / args.group];
  }
  store(output, args.output);
}

void ReferenceKernels::bias_backward(const Tensor& output_grad, const Tensor& bias_grad) {
  add_to(bias_grad, column_sums(load(output_grad)));
}

void ReferenceKernels::activation_forward(Activation kind, const Tensor& input, const Tensor& output) {
  Matrix result = load(input);
  for (double& value : result.values) value = activated(kind, value);
  store(result, output);
}

void ReferenceKernels::activation_backward(Activation kind, const Tensor& input, const Tensor& output_grad,
                                           const Tensor& input_grad, const Tensor& bias_grad) {
  const Matrix x = load(input);
  Matrix result = load(output_grad);
  for (int64_t i = 0; i < x.size(); ++i) result[i] *= slope(kind, x[i]);
  store(result, input_grad);
  add_to(bias_grad, column_sums(result));
}

void ReferenceKernels::gate_forward(const Gating& args, const Tensor& output) {
  const Matrix gates = load_columns(args.gates);
  Matrix result = load_columns(args.values);
  for (int64_t i = 0; i < result.size(); ++i) result[i] *= activated(args.kind, gates[i]);
  store(result, output);
}

void ReferenceKernels::gate_backward(const Gating& args, const Tensor& output_grad,
                                     const Submatrix& gate_grad, const Submatrix& value_grad) {
  const Matrix gates = load_columns(args.gates);
  Matrix by_gate = load_columns(args.values);
  Matrix by_value = load(output_grad);
  for (int64_t i = 0; i < gates.size(); ++i) {
    by_gate[i] *= by_value[i] * slope(args.kind, gates[i]);
    by_value[i] *= activated(args.kind, gates[i]);
  }
  store_columns(by_gate, gate_grad);
  store_columns(by_value, value_grad);
}

void ReferenceKernels::scaled_copy(const ScaledCopy& args) {
  const Matrix input = load_columns(args.input);
  Matrix output = args.accumulates ? load_columns(args.output) : Matrix(input.rows, input.cols);
  for (int64_t i = 0; i < input.size(); ++i) output[i] += args.scale * input[i];
  store_columns(output, args.output);
}

void ReferenceKernels::row_dots(const RowDots& args) {
  const Matrix left = load_columns(args.left);
  const Matrix right = load_columns(args.right);
  const Matrix weight = args.weight.empty() ? Matrix(left.cols, 1, 1) : load(args.weight);
  Matrix sums(left.rows, 1);
  for (int64_t i = 0; i < left.size(); ++i) sums[i / left.cols] += left[i] * right[i] * weight[i % left.cols];
  store(sums, args.sums);
}

void ReferenceKernels::sharded_norm_forward(const ShardedNorm& args, const Submatrix& output) {
  const Matrix weight = load(args.weight);
  const Matrix squares = load(args.squares);
  Matrix x = load_columns(args.input);
  for (int64_t i = 0; i < x.size(); ++i)
    x[i] *= weight[i % x.cols] / root_mean_square(args, squares[i / x.cols]);
  store_columns(x, output);
}

void ReferenceKernels::sharded_norm_backward(const ShardedNorm& args, const Submatrix& output_grad,
                                             const Tensor& projections, const Submatrix& input_grad,
                                             const Tensor& weight_grad) {
  const Matrix x = load_columns(args.input);
  const Matrix weight = load(args.weight);
  const Matrix squares = load(args.squares);
  const Matrix along_input = load(projections);
  Matrix grad = load_columns(output_grad);
  Matrix weight_sums(x.cols, 1);
  for (int64_t i = 0; i < x.size(); ++i) {
    const double root = root_mean_square(args, squares[i / x.cols]);
    weight_sums[i % x.cols] += grad[i] * x[i] / root;
    grad[i] = grad[i] * weight[i % x.cols] / root -
              x[i] * along_input[i / x.cols] / static_cast<double>(args.width) / std::pow(root, 3);
  }
  store_columns(grad, input_grad);
  add_to(weight_grad, weight_sums);
}

void ReferenceKernels::add_bias_and_residual(const Tensor& input, const Tensor& bias, const Dropout& dropout,
                                             const Tensor& residual, const Tensor& output) {
  store(plus(dropped(plus(load(input), bias), dropout), residual), output);
}

void ReferenceKernels::add_sum(const Tensor& values, const Tensor& totals) {
  const Matrix terms = load(values);
  for (int64_t i = 0; i < terms.size(); ++i)
    totals.as<double>()[i / (terms.size() / totals.size())] += terms[i];
}

}  // namespace trainer::selftest
