#include "trainer/selftest/compare.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace trainer::selftest {
namespace {

// 256 fp32 roundings, which is what a sum of 65,536 terms gathers. A matmul in TF32 is 20 times worse.
constexpr double kFp32Arithmetic = 0x1p-16;
// Among millions of elements, the worst error is this many times the bound on the typical one.
constexpr double kOutlierFactor = 4;
// Fewer values than this say nothing about the size of the terms summed into them. In every test case that
// size is at least about 1.
constexpr int64_t kFewValues = 16;

// Returns the largest relative gap between neighbouring values of the type.
double spacing(DType dtype) {
  if (dtype == DType::kBF16) return 0x1p-7;
  return dtype == DType::kF16 ? 0x1p-10 : 0x1p-23;
}

double root_mean_square(std::span<const double> values) {
  double squares = 0;
  for (const double value : values) squares += std::isfinite(value) ? value * value : 0;
  return std::sqrt(squares / static_cast<double>(values.size()));
}

bool same_value(double actual, double expected, const Tolerance& tolerance) {
  if (actual == expected || (std::isnan(actual) && std::isnan(expected))) return true;
  return tolerance.arithmetic > 0 && !std::isfinite(actual) && !std::isfinite(expected);
}

}  // namespace

Tolerance::Tolerance(Accuracy accuracy, DType result, DType precision) {
  if (accuracy == Accuracy::kExact) return;
  // Values that agree in fp32 may still round to neighbours.
  rounding = spacing(result);
  arithmetic = kFp32Arithmetic + (accuracy == Accuracy::kRoundedInside ? spacing(precision) : 0);
  underflow = result == DType::kF16 ? 0x1p-24 : 0x1p-126;
}

void Comparison::include(const std::string& name, const Comparison& part) {
  passed = passed && part.passed;
  detail += fmt::format("{}{} {}", detail.empty() ? "" : "; ", name, part.detail);
}

Comparison compare(const Matrix& actual, const Matrix& expected, const Tolerance& tolerance) {
  const double typical =
      std::max(root_mean_square(expected.values), expected.size() < kFewValues ? 1.0 : 0.0);
  double squares = 0;
  for (int64_t row = 0; row < expected.rows; ++row) {
    const double terms =
        std::max(typical, root_mean_square({&expected(row, 0), &expected(row, 0) + expected.cols}));
    for (int64_t col = 0; col < expected.cols; ++col) {
      const double want = expected(row, col);
      const double got = actual(row, col);
      if (same_value(got, want, tolerance)) continue;
      const double bound = tolerance.rounding * std::abs(want) + tolerance.underflow +
                           tolerance.arithmetic * (std::abs(want) + kOutlierFactor * terms);
      if (!std::isfinite(got - want) || std::abs(got - want) > bound) {
        return {false,
                fmt::format("[{}, {}] is {:.8g}, not {:.8g} within {:.1e}", row, col, got, want, bound)};
      }
      squares += (got - want) * (got - want);
    }
  }
  const double error = squares > 0 ? std::sqrt(squares / static_cast<double>(expected.size())) / typical : 0;
  const double bound = tolerance.rounding + tolerance.arithmetic;
  return {error <= bound, fmt::format("{:.1e} {} {:.1e}", error, error <= bound ? "<=" : ">", bound)};
}

}  // namespace trainer::selftest
