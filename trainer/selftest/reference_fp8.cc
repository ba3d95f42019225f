#include "trainer/selftest/reference_fp8.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "trainer/selftest/matrix.h"

namespace trainer::selftest {
namespace {

constexpr int kNegative = 128;

// Returns the finite values of the codes without a sign, in rising order.
std::vector<double> values_of(Fp8Format format) {
  const int steps = format == Fp8Format::kE4M3 ? 8 : 4;
  const double largest = format == Fp8Format::kE4M3 ? 448 : 57344;
  double step = format == Fp8Format::kE4M3 ? 0x1p-9 : 0x1p-16;
  std::vector<double> values = {0};
  while (values.back() < largest) {
    if (values.back() >= 2 * steps * step) step *= 2;
    values.push_back(values.back() + step);
  }
  return values;
}

uint8_t nearest_code(const std::vector<double>& values, double value) {
  auto code = std::ranges::lower_bound(values, std::abs(value)) - values.begin();
  if (code > 0) {
    const double middle = (values[code - 1] + values[code]) / 2;
    if (std::abs(value) < middle || (std::abs(value) == middle && code % 2 == 1)) --code;
  }
  return static_cast<uint8_t>(code + (std::signbit(value) ? kNegative : 0));
}

Matrix decoded(const Fp8Matrix& matrix) {
  const std::vector<double> values = values_of(matrix.format);
  const double scale = load(matrix.scale)[0];
  Matrix result(matrix.codes.rows, matrix.codes.cols);
  for (int64_t i = 0; i < result.size(); ++i) {
    const uint8_t code = matrix.codes.as<const uint8_t>()[i];
    result[i] = std::isnan(scale) ? scale : values.at(code % kNegative) * (code < kNegative ? scale : -scale);
  }
  return result;
}

}  // namespace

void ReferenceFp8::cast(const Tensor& input, const Fp8Codes& rounded) {
  constexpr uint8_t kNotANumber = 0x7f;
  const std::vector<double> values = values_of(rounded.format);
  const Matrix exact = load(input);
  double scale = 0x1p-60;
  for (const double value : exact.values) {
    if (!std::isfinite(value)) scale = NAN;
    while (std::abs(value) / scale > values.back()) scale *= 2;
  }
  store(Matrix(1, 1, scale), rounded.scale);
  std::fill_n(rounded.transposed.as<uint8_t>(), rounded.transposed.size(), 0);
  for (int64_t row = 0; row < input.rows; ++row) {
    for (int64_t c = 0; c < input.cols; ++c) {
      const uint8_t code = std::isnan(scale) ? kNotANumber : nearest_code(values, exact(row, c) / scale);
      if (!rounded.codes.empty()) rounded.codes.as<uint8_t>()[row * input.cols + c] = code;
      if (!rounded.transposed.empty())
        rounded.transposed.as<uint8_t>()[c * rounded.transposed.cols + row] = code;
    }
  }
}

void ReferenceFp8::matmul(const Fp8Matmul& args) {
  const Matrix left = decoded(args.left);
  const Matrix right = decoded(args.right);
  const Matrix bias = load(args.bias);
  Matrix result = args.addend.empty() ? Matrix(left.rows, right.rows) : load(args.addend);
  for (int64_t row = 0; row < result.rows; ++row) {
    for (int64_t c = 0; c < result.cols; ++c) {
      for (int64_t k = 0; k < left.cols; ++k) result(row, c) += left(row, k) * right(c, k);
      if (!bias.empty()) result(row, c) += bias[c];
    }
  }
  store(result, args.output);
}

}  // namespace trainer::selftest
