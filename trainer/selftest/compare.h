// Compares a result with the reference's, as a whole and element by element.
#pragma once

#include <cstdint>
#include <string>

#include "trainer/selftest/matrix.h"

namespace trainer::selftest {

// How far two right implementations may differ.
enum class Accuracy : uint8_t {
  kExact,
  kRoundedOnce,    // fp32 arithmetic, and one rounding to the result's type.
  kRoundedInside,  // Intermediate values may be rounded to the training precision too.
};

struct Tolerance {
  double rounding = 0;    // Relative to the element itself.
  double arithmetic = 0;  // Relative to the terms that made the element, which may have cancelled.
  double underflow = 0;   // Absolute.

  Tolerance(Accuracy accuracy, DType result, DType precision);
};

struct Comparison {
  bool passed = false;
  std::string detail;

  // Merges in `part`, so that this comparison passes only if `part` does too.
  void include(const std::string& name, const Comparison& part);
};

// Unless the tolerance is exact, any infinity or NaN stands for any other.
Comparison compare(const Matrix& actual, const Matrix& expected, const Tolerance& tolerance);

}  // namespace trainer::selftest
